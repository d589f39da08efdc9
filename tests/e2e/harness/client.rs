//! A client that shows replies exactly as they were sent.
//!
//! It shares no code with the servers, so that a mistake in their codec cannot cancel itself out.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use super::{PATIENCE, address};

pub(crate) struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    #[track_caller]
    pub(crate) fn connect(port: u16) -> Client {
        Client::over(TcpStream::connect(address(port)).unwrap())
    }

    /// The reply to one command, from a server that may be starting or dying.
    pub(crate) fn ask(port: u16, command: &[&str]) -> Option<String> {
        let mut client = Client::try_connect(port)?;
        let words: Vec<_> = command.iter().map(|word| word.as_bytes().to_vec()).collect();
        client.try_send_bytes(&redis::pack_command(&words))?;
        client.receive().map(|reply| String::from_utf8(reply).unwrap())
    }

    pub(super) fn try_connect(port: u16) -> Option<Client> {
        TcpStream::connect(address(port)).ok().map(Client::over)
    }

    pub(super) fn try_send_bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.stream.get_mut().write_all(bytes).ok()
    }

    pub(super) fn over(stream: TcpStream) -> Client {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Client { stream: BufReader::new(stream) }
    }

    /// Sends a command and returns its whole reply, such as `"$2\r\nhi\r\n"`.
    #[track_caller]
    pub(crate) fn call(&mut self, command: &[&str]) -> String {
        self.send(command);
        String::from_utf8(self.receive().expect("the connection stays open")).unwrap()
    }

    /// Sends a command without waiting for its reply.
    #[track_caller]
    pub(crate) fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        let words: Vec<_> = command.iter().map(|word| word.as_ref().to_vec()).collect();
        self.send_bytes(&redis::pack_command(&words));
    }

    #[track_caller]
    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).unwrap();
    }

    /// The next reply, in RESP2 or RESP3, or `None` if the server has closed the connection.
    #[track_caller]
    pub(crate) fn receive(&mut self) -> Option<Vec<u8>> {
        let mut reply = Vec::new();
        let mut values_left = 1;
        while values_left > 0 {
            let start = reply.len();
            match self.stream.read_until(b'\n', &mut reply) {
                Ok(0) => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                read => read.expect("a reply arrives in time"),
            };
            let length = String::from_utf8_lossy(&reply[start + 1..]).trim_end().parse::<u64>();
            values_left -= 1;
            match (reply[start], length) {
                (b'$' | b'=' | b'!', Ok(length)) => {
                    (&mut self.stream).take(length + 2).read_to_end(&mut reply).unwrap();
                }
                (b'*' | b'~' | b'>', Ok(length)) => values_left += length,
                (b'%', Ok(length)) => values_left += 2 * length,
                _ => {}
            }
        }
        Some(reply)
    }

    /// Whether anything has arrived that has not been received yet.
    pub(crate) fn has_input(&mut self) -> bool {
        self.stream.get_ref().set_nonblocking(true).unwrap();
        let has_input = self.stream.fill_buf().is_ok();
        self.stream.get_ref().set_nonblocking(false).unwrap();
        has_input
    }

    /// One field of `INFO`.
    #[track_caller]
    pub(crate) fn info(&mut self, field: &str) -> String {
        let info = self.call(&["INFO"]);
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("no {field} in {info}")).to_owned()
    }

    /// Every key that the server holds, with its reply to `GET`. Works on replicas too.
    pub(crate) fn strings(&mut self) -> BTreeMap<String, String> {
        // Outside a cluster this is refused, and not needed.
        self.call(&["READONLY"]);
        let keys = redis::parse_redis_value(self.call(&["KEYS", "*"]).as_bytes()).unwrap();
        let keys: Vec<String> = redis::from_redis_value(keys).unwrap();
        keys.into_iter().map(|key| (key.clone(), self.call(&["GET", &key]))).collect()
    }
}
