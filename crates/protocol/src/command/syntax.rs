//! A row's syntax string as a tree of arguments, which is how `COMMAND DOCS` reports it.
//!
//! | Notation | Meaning |
//! |---|---|
//! | `name` | a value |
//! | `WORD`, or a sign | a token, typed as it stands |
//! | `[a]` | optional |
//! | `<a \| b>`, `[a \| b]` | a choice |
//! | `a [a ...]`, `[a ...]` | one or more, and any number |

use std::iter::Peekable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Argument {
    /// The word that comes before it.
    pub(super) token: Option<&'static str>,
    pub(super) shape: Shape,
    pub(super) is_optional: bool,
    pub(super) repeat: Repeat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// There is only the token.
    Token,
    Value(&'static str),
    OneOf(Vec<Argument>),
    Block(Vec<Argument>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repeat {
    No,
    AfterToken,
    WithToken,
}

/// `None` if its brackets do not match, or something is missing between them.
pub(super) fn parse(syntax: &'static str) -> Option<Vec<Argument>> {
    let mut words = words(syntax).peekable();
    let arguments = sequence(&mut words)?;
    words.peek().is_none().then(|| attach_tokens(arguments))
}

impl Argument {
    pub(super) fn name(&self) -> String {
        match (&self.shape, self.token) {
            (Shape::Value(name), _) => (*name).to_owned(),
            (_, Some(token)) => token.to_lowercase(),
            (Shape::OneOf(parts), None) => {
                Vec::from_iter(parts.iter().map(Self::name)).join("-or-")
            }
            (Shape::Block(parts), None) => Vec::from_iter(parts.iter().map(Self::name)).join("-"),
            (Shape::Token, None) => unreachable!("a token has its word"),
        }
    }

    fn new(token: Option<&'static str>, shape: Shape) -> Argument {
        Argument { token, shape, is_optional: false, repeat: Repeat::No }
    }

    /// Several as one. `None` if there are none.
    fn joined(parts: Vec<Argument>) -> Option<Argument> {
        let mut parts = attach_tokens(parts);
        if parts.len() > 1 { Some(Argument::new(None, Shape::Block(parts))) } else { parts.pop() }
    }

    fn repeated(self) -> Argument {
        let repeat = if self.token.is_some() { Repeat::WithToken } else { Repeat::AfterToken };
        Argument { repeat, ..self }
    }

    fn is_plain(&self) -> bool {
        !self.is_optional && self.repeat == Repeat::No
    }
}

fn words(syntax: &'static str) -> impl Iterator<Item = &'static str> {
    const SIGNS: [char; 6] = [' ', '[', ']', '<', '>', '|'];
    let pieces = syntax.split_inclusive(SIGNS).flat_map(|piece| {
        let (word, sign) = piece.split_at(piece.trim_end_matches(SIGNS).len());
        [word, sign.trim()]
    });
    pieces.filter(|word| !word.is_empty())
}

/// Arguments up to the end of the enclosing alternative, with each token still on its own.
fn sequence(words: &mut Peekable<impl Iterator<Item = &'static str>>) -> Option<Vec<Argument>> {
    let mut parts = Vec::new();
    while let Some(word) = words.next_if(|&word| !matches!(word, "]" | ">" | "|" | "...")) {
        let part = match word {
            "[" | "<" => bracketed(word == "[", words, &mut parts)?,
            _ if word.contains(char::is_lowercase) => Argument::new(None, Shape::Value(word)),
            _ => Argument::new(Some(word), Shape::Token),
        };
        parts.push(part);
    }
    Some(parts)
}

/// What follows an opening bracket. If it repeats the end of `before`, it takes that over.
fn bracketed(
    is_square: bool,
    words: &mut Peekable<impl Iterator<Item = &'static str>>,
    before: &mut Vec<Argument>,
) -> Option<Argument> {
    let mut alternatives = vec![sequence(words)?];
    while words.next_if_eq(&"|").is_some() {
        alternatives.push(sequence(words)?);
    }
    let repeats = words.next_if_eq(&"...").is_some();
    words.next_if_eq(&if is_square { "]" } else { ">" })?;

    let parts = match <[_; 1]>::try_from(alternatives) {
        Ok([parts]) => parts,
        Err(alternatives) => {
            let choices = alternatives.into_iter().map(Argument::joined).collect::<Option<_>>()?;
            vec![Argument::new(None, Shape::OneOf(choices))]
        }
    };
    let is_required = repeats && before.ends_with(&parts);
    if is_required {
        before.truncate(before.len() - parts.len());
    }
    let mut it = Argument::joined(parts)?;
    it.is_optional |= is_square && !is_required;
    Some(if repeats { it.repeated() } else { it })
}

/// Makes each token that introduces a required argument a part of that argument.
fn attach_tokens(parts: Vec<Argument>) -> Vec<Argument> {
    let mut attached = Vec::<Argument>::new();
    for mut part in parts {
        let takes_token = part.token.is_none() && !part.is_optional;
        let gives_token = |last: &mut Argument| last.shape == Shape::Token && last.is_plain();
        if let Some(last) = attached.pop_if(|last| takes_token && gives_token(last)) {
            part.token = last.token;
        }
        attached.push(part);
    }
    attached
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{Arity, all};

    fn outline(arguments: &[Argument]) -> String {
        let one = |it: &Argument| {
            let body = match &it.shape {
                Shape::Token => String::new(),
                Shape::Value(name) => format!(":{name}"),
                Shape::OneOf(parts) => format!(":one({})", outline(parts)),
                Shape::Block(parts) => format!(":all({})", outline(parts)),
            };
            let optional = if it.is_optional { "?" } else { "" };
            let repeat = ["", "+", "++"][it.repeat as usize];
            format!("{}{body}{repeat}{optional}", it.token.unwrap_or(""))
        };
        Vec::from_iter(arguments.iter().map(one)).join(" ")
    }

    /// The fewest words that satisfy it.
    fn fewest(it: &Argument) -> usize {
        let body = match &it.shape {
            _ if it.is_optional => return 0,
            Shape::Token => 0,
            Shape::Value(_) => 1,
            Shape::OneOf(parts) => parts.iter().map(fewest).min().unwrap(),
            Shape::Block(parts) => parts.iter().map(fewest).sum(),
        };
        body + usize::from(it.token.is_some())
    }

    #[test]
    fn the_notation_becomes_a_tree() {
        for (syntax, tree) in [
            ("", ""),
            ("key [key ...] timeout", ":key+ :timeout"),
            ("key [NX | EX seconds] [GET]", ":key :one(NX EX:seconds)? GET?"),
            ("key value [key value ...]", ":all(:key :value)+"),
            ("[WEIGHTS weight [weight ...]]", "WEIGHTS:weight+?"),
            ("[GET pattern [GET pattern ...]]", "GET:pattern++?"),
            ("[LIMIT offset count] [arg ...]", ":all(LIMIT:offset :count)? :arg+?"),
            ("[AGGREGATE <SUM | MIN>] <* | id>", "AGGREGATE:one(SUM MIN)? :one(* :id)"),
        ] {
            assert_eq!(outline(&parse(syntax).unwrap()), tree);
        }
        for syntax in ["[a", "a]", "<a]", "[]", "[a | ]", "a | b", "a ..."] {
            assert_eq!(parse(syntax), None, "{syntax}");
        }
    }

    #[test]
    fn every_row_has_a_syntax_that_fits_its_arity() {
        let misfits = all().filter(|command| {
            let Some(arguments) = parse(command.syntax) else { return true };
            let words =
                command.name.split('|').count() + arguments.iter().map(fewest).sum::<usize>();
            match command.arity {
                Arity::Exactly(arity) => words != arity.into(),
                Arity::AtLeast(arity) => words < arity.into(),
            }
        });
        assert_eq!(Vec::from_iter(misfits.map(|command| command.usage())), [""; 0]);
    }
}
