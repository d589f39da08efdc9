//! Compiled scripts, found by their text or by its digest.
//!
//! What `SCRIPT LOAD` adds stays until a flush. What `EVAL` adds is evicted, least recently used
//! first, since some programs make up a new script for every call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ahash::AHashMap;

use super::run::Program;
use super::shebang;
use super::vm::Origin;
use crate::{Outcome, Services};

const MAX_EVICTABLE: usize = 500;

/// A SHA-1 digest, in lower-case hexadecimal.
type Digest = [u8; 40];

#[derive(Default)]
pub(super) struct Cache {
    by_digest: AHashMap<Digest, Arc<Script>>,
    /// Spares `EVAL` the digest, which takes longer than a short script does.
    by_body: AHashMap<Arc<[u8]>, Arc<Script>>,
    evictable: Vec<Arc<Script>>,
    uses: u64,
    bytes: usize,
}

pub(super) struct Script {
    /// Its name is its digest.
    pub(super) program: Program,
    pub(super) body: Arc<[u8]>,
    last_use: AtomicU64,
}

impl Cache {
    pub(super) fn len(&self) -> usize {
        self.by_digest.len()
    }

    /// The size of the scripts' texts.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn contains(&self, digest: &[u8]) -> bool {
        Digest::try_from(digest).is_ok_and(|digest| self.by_digest.contains_key(&digest))
    }

    pub(super) fn find(&mut self, digest: &[u8]) -> Option<Arc<Script>> {
        let mut digest = Digest::try_from(digest).ok()?;
        digest.make_ascii_lowercase();
        self.by_digest.get(&digest).cloned().inspect(|script| self.touch(script))
    }

    /// Exempts a script from eviction.
    pub(super) fn keep(&mut self, script: &Arc<Script>) {
        self.evictable.retain(|other| !Arc::ptr_eq(other, script));
    }

    /// The digest and the text of each script that is exempt.
    pub(super) fn kept(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let is_kept =
            |script: &&Arc<Script>| !self.evictable.iter().any(|it| Arc::ptr_eq(it, script));
        self.by_digest.values().filter(is_kept).map(|script| (&*script.program.name, &*script.body))
    }

    fn touch(&mut self, script: &Script) {
        self.uses += 1;
        script.last_use.store(self.uses, Ordering::Relaxed);
    }

    /// Returns whether there was anything to evict.
    fn evict(&mut self) -> bool {
        let last_use = |&index: &usize| self.evictable[index].last_use.load(Ordering::Relaxed);
        let Some(oldest) = (0..self.evictable.len()).min_by_key(last_use) else { return false };
        let script = self.evictable.swap_remove(oldest);
        self.by_digest.remove(script.program.name.as_bytes());
        self.by_body.remove(&script.body);
        self.bytes -= script.body.len();
        true
    }
}

impl Services {
    /// The script with this text, compiled and cached if it is new.
    pub(super) fn script(&mut self, body: &[u8], is_evictable: bool) -> Outcome<Arc<Script>> {
        let script = match self.scripts.cache.by_body.get(body) {
            Some(script) => script.clone(),
            None => self.add_script(body, is_evictable)?,
        };
        self.scripts.cache.touch(&script);
        Ok(script)
    }

    fn add_script(&mut self, body: &[u8], is_evictable: bool) -> Outcome<Arc<Script>> {
        let (flags, source) = shebang::of_script(body)?;
        let code = self
            .vm()
            .compile_script(source)
            .map_err(|why| format!("ERR Error compiling script (new function): {why}"))?;

        let cache = &mut self.scripts.cache;
        while cache.bytes + body.len() > self.limits.script_memory
            || is_evictable && cache.evictable.len() >= MAX_EVICTABLE
        {
            if !cache.evict() {
                return Err("OOM the cached scripts would exceed lua-memory-limit".into());
            }
            self.stats.evicted_scripts += 1;
        }
        let name = sha1_smol::Sha1::from(body).digest().to_string();
        let digest = name.as_bytes().try_into().expect("a digest has 40 digits");
        let program = Program { name, origin: Origin::Script, flags, code };
        let script = Arc::new(Script { program, body: body.into(), last_use: 0.into() });
        cache.by_digest.insert(digest, script.clone());
        cache.by_body.insert(script.body.clone(), script.clone());
        cache.evictable.extend(is_evictable.then(|| script.clone()));
        cache.bytes += body.len();
        Ok(script)
    }
}
