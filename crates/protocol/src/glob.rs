//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and backslash escapes, over bytes.

/// How many bytes of pattern may be read in vain, as stars are retried: this many for each byte of
/// the text, and a few milliseconds' worth besides.
const WASTE_PER_BYTE: usize = 64;
const FREE_WASTE: usize = 1 << 20;

/// Whether `pattern` matches all of `text`, in time linear in their lengths.
///
/// A long pattern that nearly fits a long text at every place would cost the product of the two,
/// which is minutes for a megabyte of each, and nothing could interrupt it. Such a pair counts as
/// no match. That takes more than 64 bytes of pattern between a star and the next star or the end.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let mut allowance = text.len().saturating_mul(WASTE_PER_BYTE).saturating_add(FREE_WASTE);
    let (mut pattern, mut text) = (pattern, text);
    // On a mismatch only the latest star needs to take one more byte: whatever an earlier star
    // could take, this one can take instead.
    let mut retry = None;
    loop {
        if let [b'*', after_star @ ..] = pattern {
            if after_star.is_empty() {
                return true;
            }
            pattern = after_star;
            retry = Some((pattern, text));
            continue;
        }
        let Some((&byte, rest)) = text.split_first() else { return pattern.is_empty() };
        (pattern, text) = match (match_one(pattern, byte), &mut retry) {
            ((true, after), _) => (after, rest),
            ((false, after), Some((after_star, from))) => {
                let Some(left) = allowance.checked_sub(after_star.len() - after.len()) else {
                    return false;
                };
                allowance = left;
                *from = &from[1..];
                (*after_star, *from)
            }
            ((false, _), None) => return false,
        };
    }
}

/// Whether the first element of `pattern` accepts `byte`, and the elements after it.
#[inline]
fn match_one(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => search_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// Looks for `byte` in a class, which ends at `]` or with the pattern. Also returns what follows.
fn search_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [only, rest @ ..] => (only, only, rest),
        };
        found |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("", "a", false),
            ("h?llo", "hello", true),
            ("h?llo", "hllo", false),
            ("h*l*o", "heeellllo", true),
            ("*a*b", "aabba", false),
            ("h[ae]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("[z-a]", "m", true),
            ("[\\]]", "]", true),
            ("[ab", "b", true),
            ("[]", "]", false),
            ("a\\*", "a*", true),
            ("a\\*", "ab", false),
            ("a\\", "a\\", true),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
    }

    #[test]
    fn a_long_near_miss_does_not_take_quadratic_time() {
        let (run, text) = (vec![b'a'; 1 << 17], vec![b'a'; 1 << 18]);
        assert!(!matches(&[b"*", &run[..], b"b"].concat(), &text));
        assert!(!matches(&[b"*[^", &run[..], b"]"].concat(), &text));
    }

    #[test]
    fn a_stretch_of_64_bytes_is_found_in_a_text_of_any_length() {
        let pattern = [b"*", &[b'a'; 63][..], b"b*"].concat();
        assert!(matches(&pattern, &[&vec![b'a'; 1 << 16][..], b"b"].concat()));
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(&[b"a*".repeat(500), b"b".to_vec()].concat(), &[b'a'; 5000]));
    }
}
