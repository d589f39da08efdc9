//! The texts of recent scripts.
//!
//! A client takes it that a script which it has sent once can be called by its digest. Only one
//! shard has seen it, so the proxy hands it to any other before the first such call.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use ahash::HashMap;
use skerry_protocol::Catalog;
use skerry_protocol::command::ScriptCommand;
use skerry_protocol::resp::Args;

use crate::confinement::{Scope, strings};

/// A node forgets scripts that came by `EVAL` sooner than this.
const MAX_SCRIPTS: usize = 1024;
const MAX_BYTES: usize = 32 << 20;

/// In lower-case hexadecimal.
pub(crate) type Digest = [u8; 40];

#[derive(Default)]
pub(crate) struct Scripts {
    by_digest: HashMap<Digest, (Rc<[u8]>, Scope)>,
    by_text: HashMap<Rc<[u8]>, Scope>,
    /// Oldest first.
    order: VecDeque<Digest>,
    bytes: usize,
    /// For whatever could be the name of a function, in lower case, the widest scope of its
    /// libraries.
    functions: HashMap<Vec<u8>, Scope>,
    catalog_revision: Option<u64>,
    /// Until then, the nodes may have newer libraries than the catalog that is known here.
    in_doubt_until: Option<Instant>,
}

impl Scripts {
    /// Keeps the script that a request brings, if it brings one.
    pub(crate) fn learn(&mut self, command: ScriptCommand, args: Args<'_>) {
        match command {
            ScriptCommand::Eval | ScriptCommand::EvalRo => self.keep(&args[1]),
            ScriptCommand::ScriptLoad => self.keep(&args[2]),
            _ => {}
        }
    }

    pub(crate) fn keep(&mut self, text: &[u8]) {
        if self.by_text.contains_key(text) {
            return;
        }
        let digest = sha1_smol::Sha1::from(text).digest().to_string();
        let digest = digest.as_bytes().try_into().expect("a digest has 40 digits");
        let (text, scope) = (Rc::<[u8]>::from(text), Scope::of(text));
        self.bytes += text.len();
        self.by_digest.insert(digest, (text.clone(), scope));
        self.by_text.insert(text, scope);
        self.order.push_back(digest);
        while self.order.len() > MAX_SCRIPTS || self.bytes > MAX_BYTES {
            let oldest = self.order.pop_front().and_then(|digest| self.by_digest.remove(&digest));
            let (text, _) = oldest.expect("both list every script");
            self.bytes -= text.len();
            self.by_text.remove(&text);
        }
    }

    pub(crate) fn flush(&mut self) {
        (self.by_digest, self.by_text, self.order, self.bytes) = Default::default();
    }

    /// Assumes the worst of every function, while news of a change to the libraries is on its way.
    pub(crate) fn doubt_functions(&mut self, until: Instant) {
        self.in_doubt_until = Some(until);
    }

    pub(crate) fn text(&self, digest: &Digest) -> Option<&Rc<[u8]>> {
        self.by_digest.get(digest).map(|(text, _)| text)
    }

    pub(crate) fn follow(&mut self, catalog: &Catalog) {
        if self.catalog_revision.replace(catalog.revision) == Some(catalog.revision) {
            return;
        }
        self.functions.clear();
        for code in catalog.libraries().filter_map(|(_, digits)| hex::decode(digits).ok()) {
            let scope = Scope::of(&code);
            for name in strings(&code) {
                let known = self.functions.entry(name.to_ascii_lowercase()).or_insert(scope);
                *known = scope.max(*known);
            }
        }
    }

    /// That of the code which a request runs. Unknown code may do anything.
    pub(crate) fn scope(&self, command: ScriptCommand, args: Args<'_>) -> Scope {
        use ScriptCommand::*;

        let known = match command {
            Eval | EvalRo => {
                self.by_text.get(&args[1]).copied().or_else(|| Some(Scope::of(&args[1])))
            }
            FCall | FCallRo if self.in_doubt_until.is_some_and(|until| Instant::now() <= until) => {
                None
            }
            FCall | FCallRo => self.functions.get(&args[1].to_ascii_lowercase()).copied(),
            _ => named_by(command, args).find_map(|it| Some(self.by_digest.get(&it)?.1)),
        };
        known.unwrap_or(Scope::Cluster)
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
