//! The Redis or Valkey that is imported: where it is, how to log in, and which masters it has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use skerry_net::trust::Dialer;
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, SlotRange, SlotSet};

use crate::connection::Pass;
use crate::credentials::client_tls;
use crate::data::PATIENCE;
use crate::link::Link;
use crate::slot_map;

const DEFAULT_PORT: u16 = 6379;

/// It has no `Debug`, and no error quotes the URL, so the password cannot be shown.
pub(super) struct Source {
    pub(super) address: Address,
    pass: Pass,
}

/// For a source that is given as `rediss://`.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "TLS of the source")]
pub(super) struct SourceTlsArgs {
    /// The authorities that sign the source's certificates [default: the system's]
    #[arg(long, value_name = "PATH")]
    source_ca_cert_file: Option<PathBuf>,
    /// The certificate to show to the source
    #[arg(long, value_name = "PATH", requires = "source_key_file")]
    source_cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "PATH", requires = "source_cert_file")]
    source_key_file: Option<PathBuf>,
}

/// One of the source's masters.
#[derive(PartialEq, Eq)]
pub(super) struct Origin {
    pub(super) address: Address,
    pub(super) slots: SlotSet,
}

impl Source {
    pub(super) fn parse(url: &str, password: Option<&str>, tls: &SourceTlsArgs) -> Result<Source> {
        const FORM: &str = "the source must be given as redis[s]://[user:password@]host[:port]";
        let (ca, cert, key) =
            (&tls.source_ca_cert_file, &tls.source_cert_file, &tls.source_key_file);
        let (tls, rest) = match url.split_once("://") {
            Some(("rediss", rest)) => (Some(client_tls(ca, cert, key)?), rest),
            Some(("redis", rest)) if ca.is_none() && cert.is_none() => (None, rest),
            Some(("redis", _)) => bail!("certificates are for a source that is given as rediss://"),
            _ => bail!(FORM),
        };
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let place = place.strip_suffix('/').unwrap_or(place);
        ensure!(!place.contains(['/', '?']), "{FORM}, with no database: all are imported");
        let address = place.parse().or_else(|_| format!("{place}:{DEFAULT_PORT}").parse());
        let address: Address = address.ok().context(FORM)?;
        ensure!(place.starts_with('[') || !address.host.contains(':'), FORM);

        let decode = |text| Vec::from_iter(percent_decode_str(text));
        let (user, password) = match login.split_once(':') {
            Some((user, password)) => (user, Some(decode(password))),
            None => (login, password.map(Vec::from)),
        };
        ensure!(user.is_empty() || password.is_some(), "{FORM}: a user needs a password");
        let user = (!user.is_empty()).then(|| decode(user));
        let login = user.into_iter().chain(password).collect();
        Ok(Source { address, pass: Pass { dialer: Dialer { secret: None, tls }, login } })
    }

    pub(super) fn open(&self, address: &Address) -> Result<Link> {
        Link::open(&self.pass, address, PATIENCE).with_context(|| format!("cannot reach {address}"))
    }

    /// The masters, as the node at `address` knows them.
    pub(super) fn origins(&self, address: &Address) -> Result<Vec<Origin>> {
        let mut link = self.open(address)?;
        let info = link.info().with_context(|| format!("cannot examine {address}"))?;
        if !info.is_sharded() {
            return Ok(vec![Origin { address: address.clone(), slots: SlotSet::all() }]);
        }
        let mut masters = BTreeMap::<Address, Vec<SlotRange>>::new();
        let ranges = slot_map::read(&link.call(&["CLUSTER", "SLOTS"])?, address);
        for (range, master) in ranges.context("its slots are malformed")? {
            masters.entry(master).or_default().push(range);
        }
        ensure!(!masters.is_empty(), "{address} is in a cluster that serves no slots");
        let origin =
            |(address, ranges): (_, Vec<_>)| Origin { address, slots: SlotSet::new(&ranges) };
        Ok(masters.into_iter().map(origin).collect())
    }
}

/// Where a master's replication stream ends.
pub(super) fn offset(link: &mut Link) -> Result<u64> {
    offset_in(&link.call(&["ROLE"])?)
}

pub(super) fn offset_in(role: &Value) -> Result<u64> {
    match role.as_array() {
        Some([role, Value::Integer(offset), ..]) if role.as_str() == Some("master") => {
            Ok(u64::try_from(*offset)?)
        }
        _ => bail!("it is not a master"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, password: Option<&str>) -> Result<String> {
        let Source { address, pass } = Source::parse(url, password, &SourceTlsArgs::default())?;
        Ok(format!("{address} {}", String::from_utf8(pass.login.join(&b' '))?))
    }

    #[test]
    fn a_url_gives_an_address_and_a_login() {
        assert_eq!(parse("redis://old", None).unwrap(), "old:6379 ");
        assert_eq!(parse("redis://:p%40ss@old:1/", Some("other")).unwrap(), "old:1 p@ss");
        assert_eq!(parse("redis://me:a:b@c@old:1", None).unwrap(), "old:1 me a:b@c");
        assert_eq!(parse("redis://me@old:1", Some("secret")).unwrap(), "old:1 me secret");
    }

    #[test]
    fn a_faulty_url_is_never_quoted() {
        for url in
            ["me:secret@old", "redis://me:secret", "redis://secret@old", "redis://:secret@a/1"]
        {
            assert!(!format!("{:#}", parse(url, None).unwrap_err()).contains("secret"), "{url}");
        }
    }
}
