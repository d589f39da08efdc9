//! What a client says about itself when it connects. Nodes, proxies and sentinels answer alike.

use crate::number::parse_integer;
use crate::resp::{Args, Protocol, Reply};
use crate::{CommandError, excerpt};

/// The level of Redis compatibility that clients test for.
pub const REDIS_VERSION: &str = "7.4.0";
pub const SKERRY_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The names that a client has given itself. Each is printable, with no spaces, or empty.
#[derive(Clone, Debug, Default)]
pub struct ClientNames {
    pub name: String,
    pub library: String,
    pub library_version: String,
}

impl ClientNames {
    /// `CLIENT SETNAME`.
    pub fn set_name(&mut self, name: &[u8]) -> Result<(), CommandError> {
        self.name = printable(name, "Client names")?;
        Ok(())
    }

    /// `CLIENT SETINFO`.
    pub fn set_info(&mut self, attribute: &[u8], value: &[u8]) -> Result<(), CommandError> {
        let attribute = excerpt(attribute);
        let field = match attribute.to_ascii_lowercase().as_str() {
            "lib-name" => &mut self.library,
            "lib-ver" => &mut self.library_version,
            _ => return Err(format!("ERR Unrecognized option '{attribute}'").into()),
        };
        *field = printable(value, &attribute)?;
        Ok(())
    }
}

/// `CLIENT LIST` separates its fields with spaces and its clients with newlines.
fn printable(text: &[u8], what: &str) -> Result<String, CommandError> {
    if text.iter().all(u8::is_ascii_graphic) {
        Ok(String::from_utf8_lossy(text).into_owned())
    } else {
        Err(format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
    }
}

/// What `HELLO` tells a client.
#[derive(Clone, Copy)]
pub struct Greeting {
    pub client_id: u64,
    /// `standalone`, `cluster` or `sentinel`.
    pub mode: &'static str,
    /// `master` or `replica`. A sentinel has none.
    pub role: Option<&'static str>,
}

/// A `HELLO` whose options are sound. Its credentials are checked before it is answered.
pub struct Hello<'a> {
    /// A user's name and password.
    pub credentials: Option<[&'a [u8]; 2]>,
    protocol: Option<Protocol>,
    name: Option<String>,
}

impl<'a> Hello<'a> {
    pub fn parse(args: Args<'a>) -> Result<Hello<'a>, CommandError> {
        let protocol = match args.get(1).map(parse_integer) {
            None => None,
            Some(Some(2)) => Some(Protocol::Resp2),
            Some(Some(3)) => Some(Protocol::Resp3),
            Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
            Some(None) => {
                return Err("ERR Protocol version is not an integer or out of range".into());
            }
        };
        let (mut options, mut hello) =
            (args.from(2), Hello { credentials: None, protocol, name: None });
        while let Some(option) = options.next() {
            if option.eq_ignore_ascii_case(b"auth")
                && let (Some(user), Some(password)) = (options.next(), options.next())
            {
                hello.credentials = Some([user, password]);
            } else if option.eq_ignore_ascii_case(b"setname")
                && let Some(name) = options.next()
            {
                hello.name = Some(printable(name, "Client names")?);
            } else {
                let option = excerpt(option);
                return Err(format!("ERR Syntax error in HELLO option '{option}'").into());
            }
        }
        Ok(hello)
    }

    /// Sets the name and `reply`'s protocol, and answers.
    pub fn answer(self, names: &mut ClientNames, greeting: Greeting, reply: &mut Reply) {
        if let Some(name) = self.name {
            names.name = name;
        }
        reply.protocol = self.protocol.unwrap_or(reply.protocol);
        let version = reply.protocol as i64;
        reply.map(6 + usize::from(greeting.role.is_some()));
        // Clients turn features on only for a server that calls itself Redis.
        reply.field("server").bulk("redis");
        reply.field("version").bulk(REDIS_VERSION);
        reply.field("proto").integer(version);
        reply.field("id").integer(greeting.client_id as i64);
        reply.field("mode").bulk(greeting.mode);
        greeting.role.inspect(|role| reply.field("role").bulk(role));
        reply.field("modules").array(0);
    }
}

/// Whether this is a line of an HTTP request, after which the connection must be closed: a web page
/// can make a browser post to a local port, with commands as the body.
pub fn is_http(args: Args<'_>) -> bool {
    args[0].eq_ignore_ascii_case(b"post") || args[0].eq_ignore_ascii_case(b"host:")
}
