//! Rules as text, and what can be wrong with one.

use std::borrow::Cow;

use skerry_protocol::{CommandError, excerpt};

use crate::password::Hash;

/// Each reads as in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("Syntax error")]
    Syntax,
    #[error("Unmatched parenthesis in acl selector")]
    Unmatched,
    #[error("Unknown command or category name in ACL")]
    UnknownName,
    #[error("Allowing first-arg of a subcommand is not supported")]
    ArgumentOfSubcommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
         have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    HasAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does \
         not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    HasAllChannels,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    MalformedHash,
}

/// A rule that could not be applied.
#[derive(Debug)]
pub(crate) struct BadRule {
    /// Counted from 0, in the words that were given.
    pub(crate) index: usize,
    pub(crate) rule: String,
    pub(crate) fault: Fault,
}

impl From<BadRule> for CommandError {
    fn from(BadRule { rule, fault, .. }: BadRule) -> CommandError {
        let rule = Vec::from_iter(rule.split(' ').map(redact)).join(" ");
        let rule = excerpt(rule.as_bytes());
        CommandError::from(match fault {
            Fault::Unmatched => format!("ERR {fault} starting at '{rule}'."),
            _ => format!("ERR Error in ACL SETUSER modifier '{rule}': {fault}"),
        })
    }
}

fn redact(word: &str) -> &str {
    let is_secret = word.trim_start_matches('(').starts_with(['>', '<', '#', '!']);
    if is_secret { "(redacted)" } else { word }
}

/// The same rule, with the hash in place of any password.
pub fn conceal(rule: &[u8]) -> Cow<'_, [u8]> {
    match rule {
        [b'>', password @ ..] => format!("#{}", Hash::of(password)).into_bytes().into(),
        [b'<', password @ ..] => format!("!{}", Hash::of(password)).into_bytes().into(),
        _ => rule.into(),
    }
}

/// Whether it would be read back as one word of a line.
pub(crate) fn is_one_word(text: &str) -> bool {
    !text.contains(|it: char| it.is_whitespace() || it == '\0')
}
