//! The texts of recent scripts.
//!
//! A client takes it that a script which it has sent once can be called by its digest. Only one
//! shard has seen it, so the proxy hands it to any other before the first such call.

use std::collections::VecDeque;

use ahash::HashMap;
use skerry_protocol::command::ScriptCommand;
use skerry_protocol::resp::Args;

/// A node forgets scripts that came by `EVAL` sooner than this.
const MAX_SCRIPTS: usize = 1024;
const MAX_BYTES: usize = 32 << 20;

/// In lower-case hexadecimal.
pub(crate) type Digest = [u8; 40];

#[derive(Default)]
pub(crate) struct Scripts {
    texts: HashMap<Digest, Vec<u8>>,
    /// Oldest first.
    order: VecDeque<Digest>,
    bytes: usize,
}

impl Scripts {
    /// Keeps the script that a request brings, if it brings one.
    pub(crate) fn learn(&mut self, command: ScriptCommand, args: Args<'_>) {
        let text = match command {
            ScriptCommand::Eval | ScriptCommand::EvalRo => &args[1],
            ScriptCommand::ScriptLoad => &args[2],
            _ => return,
        };
        let digest = sha1_smol::Sha1::from(text).digest().to_string();
        let digest = digest.as_bytes().try_into().expect("a digest has 40 digits");
        if self.texts.contains_key(&digest) {
            return;
        }
        self.texts.insert(digest, text.to_vec());
        self.order.push_back(digest);
        self.bytes += text.len();
        while self.order.len() > MAX_SCRIPTS || self.bytes > MAX_BYTES {
            let oldest = self.order.pop_front().and_then(|digest| self.texts.remove(&digest));
            self.bytes -= oldest.expect("both list every script").len();
        }
    }

    pub(crate) fn text(&self, digest: &Digest) -> Option<&[u8]> {
        self.texts.get(digest).map(Vec::as_slice)
    }
}

/// The scripts that a request expects its node to have.
pub(crate) fn named_by(command: ScriptCommand, args: Args<'_>) -> impl Iterator<Item = Digest> {
    let named = match command {
        ScriptCommand::EvalSha | ScriptCommand::EvalShaRo => 1..2,
        ScriptCommand::ScriptExists | ScriptCommand::ScriptShow => 2..args.len(),
        _ => 0..0,
    };
    let digests = named.filter_map(move |at| Digest::try_from(&args[at]).ok());
    digests.map(|digest| digest.map(|digit| digit.to_ascii_lowercase()))
}
