//! The secret that the members of a cluster share.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use tempfile::NamedTempFile;

use crate::process::sync_folder;
use crate::settings::SettingValue;

/// Whoever overhears a proof can try guesses at leisure, so a secret must not be guessable.
const SHORTEST: usize = 16;
const LONGEST: usize = 4096;

/// It keeps only a key that is derived from the text, so nothing can show it.
#[derive(Clone)]
pub struct Secret(pub(super) Arc<hmac::Key>);

impl Secret {
    pub fn read(path: &Path) -> Result<Secret> {
        let read = || {
            let mut text = String::new();
            fs::File::open(path)?.take(LONGEST as u64 + 1).read_to_string(&mut text)?;
            Secret::parse(&text).map_err(|why| anyhow!(why))
        };
        read().with_context(|| format!("cannot read the cluster secret in {}", path.display()))
    }

    /// Puts a random secret in a file that only its owner can read, unless the file exists.
    /// Returns whether it did.
    pub fn create(path: &Path) -> Result<bool> {
        let create = || {
            if path.try_exists()? {
                return Ok(false);
            }
            let path = std::path::absolute(path)?;
            let folder = path.parent().context("it is not in a folder")?;
            // A temporary file is private from its first moment.
            let mut draft = NamedTempFile::new_in(folder)?;
            writeln!(draft, "{}", hex::encode(random()))?;
            draft.as_file().sync_all()?;
            match draft.persist_noclobber(&path) {
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                Err(failure) => Err(failure.error.into()),
                Ok(_) => anyhow::Ok(sync_folder(folder).map(|()| true)?),
            }
        };
        create().with_context(|| format!("cannot write a cluster secret to {}", path.display()))
    }
}

pub(super) fn random() -> [u8; 32] {
    generate(&SystemRandom::new()).expect("the system has random numbers").expose()
}

impl SettingValue for Secret {
    const FORM: &'static str = "SECRET";

    fn parse(text: &str) -> Result<Secret, String> {
        if text.trim().len() < SHORTEST || text.len() > LONGEST {
            return Err(format!("a secret must have {SHORTEST} to {LONGEST} characters"));
        }
        Ok(Secret(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, text.trim().as_bytes()))))
    }

    /// `CONFIG GET` shows nothing, and `CONFIG REWRITE` sees no change.
    fn render(&self) -> String {
        String::new()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
