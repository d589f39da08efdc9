//! A command's refusal, in the words that Redis uses, because programs match on them.

use std::borrow::Cow;

use crate::resp::Args;

/// The text of an error reply. Its first word is its code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CommandError(Cow<'static, str>);

impl CommandError {
    pub const SYNTAX: Self = Self::new("ERR syntax error");
    pub const NOT_AN_INTEGER: Self = Self::new("ERR value is not an integer or out of range");
    pub const NOT_A_FLOAT: Self = Self::new("ERR value is not a valid float");
    pub const OVERFLOW: Self = Self::new("ERR increment or decrement would overflow");
    pub const NO_SUCH_KEY: Self = Self::new("ERR no such key");
    pub const WRONG_TYPE: Self =
        Self::new("WRONGTYPE Operation against a key holding the wrong kind of value");

    /// For a client that was waiting when its node stopped being a master.
    pub const ROLE_CHANGED: Self = Self::new(
        "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
    );

    /// A node's one way to tell a proxy that it has not run a request, and that another node or
    /// another time may do better. Redis's codes for that could also be a script's own.
    pub const ELSEWHERE: Self = Self::new("SKERRY.ELSEWHERE");

    pub const fn new(text: &'static str) -> Self {
        CommandError(Cow::Borrowed(text))
    }

    pub fn wrong_arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    /// For a subcommand with more arguments than it can use.
    pub fn subcommand_syntax(args: Args<'_>) -> Self {
        let (name, container) = (excerpt(&args[1]), excerpt(&args[0]).to_uppercase());
        format!(
            "ERR unknown subcommand or wrong number of arguments for '{name}'. Try {container} HELP."
        )
        .into()
    }

    /// For a RESP2 subscriber, which could not tell the command's reply from a message.
    pub fn while_subscribed(command: &str) -> Self {
        format!(
            "ERR Can't execute '{command}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
             RESET are allowed in this context"
        )
        .into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&'static str> for CommandError {
    fn from(text: &'static str) -> Self {
        CommandError::new(text)
    }
}

impl From<String> for CommandError {
    fn from(text: String) -> Self {
        CommandError(Cow::Owned(text))
    }
}

/// As much of a client's input as an error should quote.
pub fn excerpt(input: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&input[..input.len().min(EXCERPT_LEN)])
}

pub(crate) const EXCERPT_LEN: usize = 128;
