//! Commands and replies as words, for tests about what is said rather than how it is framed.

use super::Client;

impl Client {
    /// Sends a line of words as a command, and returns its reply as [`Client::hear`] does.
    #[track_caller]
    pub(crate) fn say(&mut self, line: &str) -> String {
        self.tell(line);
        self.hear()
    }

    /// The same, without waiting for the reply.
    #[track_caller]
    pub(crate) fn tell(&mut self, line: &str) {
        self.send(&Vec::from_iter(line.split(' ')));
    }

    /// Sends every line in one write, and then collects a reply for each.
    #[track_caller]
    pub(crate) fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<String> {
        self.try_pipeline(lines).expect("the connection stays open")
    }

    /// The same, for a server that may die.
    #[track_caller]
    pub(super) fn try_pipeline(&mut self, lines: &[impl AsRef<str>]) -> Option<Vec<String>> {
        self.try_send_bytes(&requests(lines))?;
        lines.iter().map(|_| self.try_hear()).collect()
    }

    /// The values in the next reply, with spaces between. A null is `nil`, and an error keeps its
    /// `-`. So most replies read the same in RESP2 and RESP3.
    #[track_caller]
    pub(crate) fn hear(&mut self) -> String {
        self.try_hear().expect("the connection stays open")
    }

    #[track_caller]
    fn try_hear(&mut self) -> Option<String> {
        let reply = String::from_utf8(self.receive()?).unwrap();
        let (mut rest, mut words) = (reply.as_str(), Vec::new());
        while let Some((line, after)) = rest.split_once("\r\n") {
            rest = after;
            match line.split_at(1) {
                ("_", _) | ("$" | "*", "-1") => words.push("nil"),
                ("$" | "=", length) => {
                    let (text, after) = rest.split_at(length.parse().unwrap());
                    words.push(text);
                    rest = &after[2..];
                }
                ("*" | "~" | ">" | "%", _) => {}
                ("-", _) => words.push(line),
                (_, text) => words.push(text),
            }
        }
        Some(words.join(" "))
    }
}

/// Each line of words as a command, end to end.
pub(super) fn requests(lines: &[impl AsRef<str>]) -> Vec<u8> {
    let pack = |line: &str| redis::pack_command(&Vec::from_iter(line.split(' ').map(Vec::from)));
    lines.iter().flat_map(|line| pack(line.as_ref())).collect()
}
