//! A decoded reply.

use super::scanner::{Item, MalformedReply};
use crate::number::parse_integer;

/// Deeper replies are refused, since decoding and dropping both recurse.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Status(String),
    Error(String),
    Integer(i64),
    Double(f64),
    Boolean(bool),
    BigNumber(String),
    /// A bulk string, or the text of a verbatim one.
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    Set(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Push(Vec<Value>),
}

impl Value {
    /// Decodes one complete reply, as delimited by a [`ReplyScanner`](super::ReplyScanner).
    pub fn decode(mut reply: &[u8]) -> Result<Value, MalformedReply> {
        decode(&mut reply, MAX_DEPTH).ok_or(MalformedReply)
    }

    /// The text of a status or of a bulk string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Status(text) => Some(text),
            Value::Bulk(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Value::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        match self {
            Value::Array(items) | Value::Set(items) | Value::Push(items) => Some(items),
            _ => None,
        }
    }
}

fn decode(input: &mut &[u8], depth: usize) -> Option<Value> {
    let depth = depth.checked_sub(1)?;
    let item = Item::read(input).ok()??;
    *input = &input[item.len..];
    let Some(content) = item.content else { return Some(Value::Null) };
    let mut items: Vec<_> =
        (0..item.followers).map(|_| decode(input, depth)).collect::<Option<_>>()?;
    let text = || String::from_utf8_lossy(content).into_owned();
    Some(match item.kind {
        b'+' => Value::Status(text()),
        b'-' | b'!' => Value::Error(text()),
        b':' => Value::Integer(parse_integer(content)?),
        b',' => Value::Double(text().parse().ok()?),
        b'#' => Value::Boolean(content == b"t"),
        b'(' => Value::BigNumber(text()),
        b'$' => Value::Bulk(content.to_vec()),
        b'=' => Value::Bulk(content.get(4..)?.to_vec()),
        b'*' => Value::Array(items),
        b'~' => Value::Set(items),
        b'>' => Value::Push(items),
        b'%' => {
            let mut items = items.into_iter();
            Value::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect())
        }
        _attributes => items.pop()?,
    })
}

#[cfg(test)]
mod tests {
    use super::Value::*;
    use super::*;

    #[test]
    fn nested_replies_are_decoded() {
        let reply = b"*3\r\n%1\r\n+a\r\n:-1\r\n$-1\r\n|1\r\n+x\r\n#t\r\n=6\r\ntxt:hi\r\n";
        let map = Map(vec![(Status("a".into()), Integer(-1))]);
        assert_eq!(Value::decode(reply), Ok(Array(vec![map, Null, Bulk(b"hi".to_vec())])));
    }

    #[test]
    fn endless_nesting_is_refused() {
        assert_eq!(Value::decode(&b"*1\r\n".repeat(100_000)), Err(MalformedReply));
    }
}
