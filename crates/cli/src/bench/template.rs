//! A command with placeholders, such as `HSET {key} {member} {value}`.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use skerry_protocol::resp::split_words;

#[derive(Clone, Debug)]
pub(super) struct Template {
    /// One, unless it is a transaction.
    commands: Vec<Vec<Word>>,
}

type Word = Vec<Piece>;

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(Vec<u8>),
    Placeholder(Placeholder),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placeholder {
    Key,
    Tag,
    Member,
    Value,
    Number,
}

impl Template {
    pub(super) fn transaction(steps: &[Template]) -> Template {
        let bare = |name: &str| vec![vec![Piece::Text(name.into())]];
        let steps = steps.iter().flat_map(|step| step.commands.clone());
        Template {
            commands: [bare("MULTI")].into_iter().chain(steps).chain([bare("EXEC")]).collect(),
        }
    }

    pub(super) fn replies(&self) -> usize {
        self.commands.len()
    }

    pub(super) fn has(&self, placeholder: Placeholder) -> bool {
        self.commands.iter().flatten().flatten().any(|it| *it == Piece::Placeholder(placeholder))
    }

    /// Gives `emit` the words of each command of a request. `fill` appends the text of a
    /// placeholder to a word, and `scratch` keeps its memory from one request to the next.
    pub(super) fn render(
        &self,
        scratch: &mut Vec<Vec<u8>>,
        mut fill: impl FnMut(Placeholder, &mut Vec<u8>),
        mut emit: impl FnMut(&[Vec<u8>]),
    ) {
        for words in &self.commands {
            scratch.resize_with(scratch.len().max(words.len()), Vec::new);
            for (word, pieces) in scratch.iter_mut().zip(words) {
                word.clear();
                for piece in pieces {
                    match piece {
                        Piece::Text(text) => word.extend_from_slice(text),
                        Piece::Placeholder(placeholder) => fill(*placeholder, word),
                    }
                }
            }
            emit(&scratch[..words.len()]);
        }
    }
}

impl FromStr for Template {
    type Err = Error;

    /// Words are quoted as in an inline command.
    fn from_str(text: &str) -> Result<Template> {
        let words = split_words(text.as_bytes()).context("its quotes do not match")?;
        ensure!(!words.is_empty(), "it names no command");
        let words = words.iter().map(|word| pieces(word)).collect::<Result<_>>()?;
        Ok(Template { commands: vec![words] })
    }
}

fn pieces(mut word: &[u8]) -> Result<Word> {
    let mut pieces = Vec::new();
    while let Some((&byte, rest)) = word.split_first() {
        if let Some((placeholder, rest)) = leading_placeholder(word)? {
            pieces.push(Piece::Placeholder(placeholder));
            word = rest;
            continue;
        }
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(byte),
            _ => pieces.push(Piece::Text(vec![byte])),
        }
        word = rest;
    }
    Ok(pieces)
}

/// Only small letters in braces make a placeholder, which leaves JSON and scripts as they are.
fn leading_placeholder(text: &[u8]) -> Result<Option<(Placeholder, &[u8])>> {
    let Some(text) = text.strip_prefix(b"{") else { return Ok(None) };
    let (name, rest) = text.split_at(text.iter().take_while(|b| b.is_ascii_lowercase()).count());
    let Some(rest) = rest.strip_prefix(b"}") else { return Ok(None) };
    let placeholder = match name {
        b"" => return Ok(None),
        b"key" => Placeholder::Key,
        b"tag" => Placeholder::Tag,
        b"member" => Placeholder::Member,
        b"value" => Placeholder::Value,
        b"number" => Placeholder::Number,
        _ => bail!(
            "{{{}}} is not one of {{key}}, {{tag}}, {{member}}, {{value}} and {{number}}",
            name.escape_ascii()
        ),
    };
    Ok(Some((placeholder, rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_and_other_braces_are_kept() {
        let template: Template = r#"SET {key} '{"n": {number}, "o": {}}' """#.parse().unwrap();
        let mut request = Vec::new();
        let fill =
            |placeholder, word: &mut Vec<u8>| word.extend(format!("{placeholder:?}").bytes());
        template.render(&mut Vec::new(), fill, |words| request = words.to_vec());
        assert_eq!(request, ["SET", "Key", r#"{"n": Number, "o": {}}"#, ""].map(str::as_bytes));
    }

    #[test]
    fn a_faulty_template_is_refused_with_the_reason() {
        for (text, reason) in [("GET {kee}", "{kee}"), ("GET 'a", "quotes"), (" ", "no command")] {
            let error = text.parse::<Template>().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
