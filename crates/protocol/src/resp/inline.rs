//! Lines of words as a person types them: separated by spaces, with optional quotes.

/// Splits `line` into words. Returns `None` if a quote is left open, or is closed in mid-word.
///
/// Within double quotes, a backslash starts `\n`, `\r`, `\t`, `\b`, `\a` or `\xHH`, or stands for
/// the next byte. Within single quotes, only `\'` is special.
pub fn split_words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let bare = rest.iter().take_while(|b| !b.is_ascii_whitespace() && !b"\"'".contains(b));
        let mut word: Vec<u8> = bare.copied().collect();
        rest = &rest[word.len()..];
        if let [quote @ (b'"' | b'\''), quoted @ ..] = rest {
            rest = unquote(*quote, quoted, &mut word)?;
            if rest.first().is_some_and(|next| !next.is_ascii_whitespace()) {
                return None;
            }
        }
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

/// A web page, or a service that fetches URLs, can be made to send a request whose body is
/// commands. Its method may be one too, as `COPY` and `MOVE` are.
pub(super) fn is_http_request_line(words: &[Vec<u8>]) -> bool {
    let [_method, target, version] = words else { return false };
    version.starts_with(b"HTTP/") && (target.contains(&b'/') || target == b"*")
}

/// Adds the text up to the closing quote to `word`, and returns what follows that quote.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, rest) = match (quote, text) {
            (_, []) => return None,
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if let Ok([byte]) = <[u8; 1] as hex::FromHex>::from_hex([*high, *low]) =>
            {
                (byte, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => (unescape(*escaped), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [closing, rest @ ..]) if *closing == quote => return Some(rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        word.push(byte);
        text = rest;
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Option<Vec<String>> {
        let words = split_words(line.as_bytes())?;
        Some(words.into_iter().map(|word| String::from_utf8(word).unwrap()).collect())
    }

    #[test]
    fn quotes_and_escapes_are_resolved() {
        assert_eq!(words("  set\tk  v ").unwrap(), ["set", "k", "v"]);
        assert_eq!(words(r#""a b" '' x"y z""#).unwrap(), ["a b", "", "xy z"]);
        assert_eq!(words(r#""\x41\n\"\xZZ" 'it\'s\n'"#).unwrap(), ["A\n\"xZZ", "it's\\n"]);
    }

    #[test]
    fn unbalanced_quotes_are_refused() {
        for line in [r#"set "a"#, "set 'a", r#"set "a"b"#, r#""a\"#] {
            assert_eq!(words(line), None, "{line}");
        }
    }
}
