//! The flags by which a command says who it is: the cluster's secret, a user, and TLS.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use skerry_net::cluster::Error;
use skerry_net::settings::SettingValue;
use skerry_net::trust::{ClientTls, Dialer, Secret};

use crate::connection::Pass;

/// Where `skerry up` keeps everything unless it is told otherwise, and the secret's name in there.
pub(crate) const DEFAULT_FOLDER: &str = "skerry-data";
pub(crate) const SECRET_FILE: &str = "cluster-secret";
const SECRET_VARIABLE: &str = "SKERRY_CLUSTER_SECRET";
const HOW_TO_GIVE_THE_SECRET: &str = "Name the cluster's secret file with --cluster-secret-file or \
    SKERRY_CLUSTER_SECRET_FILE. `skerry up` keeps it in its folder, as cluster-secret.";

/// A process operates one cluster.
static AS_MEMBER: OnceLock<Pass> = OnceLock::new();

pub(crate) fn as_member() -> &'static Pass {
    AS_MEMBER.get().expect("a command finds its cluster before it connects to a member")
}

/// Makes `dialer` the way to every member from now on.
pub(crate) fn adopt(dialer: Dialer) -> &'static Dialer {
    &AS_MEMBER.get_or_init(|| Pass { dialer, login: Vec::new() }).dialer
}

pub(crate) fn make_secret(file: &Path) -> Result<()> {
    let outcome = if Secret::create(file)? { "made" } else { "kept" };
    Secret::read(file)?;
    eprintln!("{outcome} the cluster secret in {}", file.display());
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct MemberArgs {
    /// The file that holds the cluster's secret [default: SKERRY_CLUSTER_SECRET, or else the one
    /// that `skerry up` has made here]
    #[arg(long, env = "SKERRY_CLUSTER_SECRET_FILE", value_name = "PATH", help_heading = HEADING)]
    cluster_secret_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsArgs,
}

const HEADING: &str = "Credentials";

impl MemberArgs {
    pub(crate) fn adopt(&self) -> Result<&'static Dialer> {
        match AS_MEMBER.get() {
            Some(pass) => Ok(&pass.dialer),
            None => Ok(adopt(Dialer { secret: Some(self.secret()?), tls: self.tls.load()? })),
        }
    }

    /// Adds what to do, if it is the credentials that a member has objected to.
    pub(crate) fn advise(&self, error: Error) -> anyhow::Error {
        let source = self.file().map_or(SECRET_VARIABLE.into(), |it| it.display().to_string());
        match error.to_string() {
            text if text.contains("another cluster secret") => {
                anyhow!(
                    "{text}\nThe secret that was tried is from {source}.\n{HOW_TO_GIVE_THE_SECRET}"
                )
            }
            text if text.contains("TLS") || text.contains("Certificate") => {
                anyhow!("{text}\nCheck --tls-ca-cert-file, --tls-cert-file and --tls-key-file.")
            }
            _ => error.into(),
        }
    }

    /// `None` if the secret is in the environment.
    fn file(&self) -> Option<PathBuf> {
        let folder = PathBuf::from(env::var_os("SKERRY_DIR").unwrap_or(DEFAULT_FOLDER.into()));
        let of_up = env::var_os(SECRET_VARIABLE).is_none().then(|| folder.join(SECRET_FILE));
        self.cluster_secret_file.clone().or(of_up)
    }

    fn secret(&self) -> Result<Secret> {
        match self.file() {
            Some(file) => {
                Secret::read(&file).map_err(|it| anyhow!("{it:#}\n{HOW_TO_GIVE_THE_SECRET}"))
            }
            None => Secret::parse(&env::var(SECRET_VARIABLE).unwrap_or_default())
                .map_err(|why| anyhow!("cannot use {SECRET_VARIABLE}: {why}")),
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct TlsArgs {
    /// Speak TLS. Each of the next three flags implies this
    #[arg(long, help_heading = HEADING)]
    tls: bool,
    /// The authorities that sign the servers' certificates [default: the system's]
    #[arg(long, env = "SKERRY_TLS_CA_CERT_FILE", value_name = "PATH", help_heading = HEADING)]
    tls_ca_cert_file: Option<PathBuf>,
    /// The certificate to show
    #[arg(long, env = "SKERRY_TLS_CERT_FILE", value_name = "PATH", help_heading = HEADING)]
    #[arg(requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SKERRY_TLS_KEY_FILE", value_name = "PATH", help_heading = HEADING)]
    #[arg(requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
}

impl TlsArgs {
    pub(crate) fn load(&self) -> Result<Option<ClientTls>> {
        let is_on = self.tls || self.tls_ca_cert_file.is_some() || self.tls_cert_file.is_some();
        let load = || client_tls(&self.tls_ca_cert_file, &self.tls_cert_file, &self.tls_key_file);
        is_on.then(load).transpose()
    }
}

pub(crate) fn client_tls(
    authorities: &Option<PathBuf>,
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> Result<ClientTls> {
    let identity = certificate.as_deref().zip(key.as_deref()).map(Into::into);
    ClientTls::new(authorities.as_deref(), identity, &[])
}

/// The user as whom a load runs.
#[derive(clap::Args)]
pub(crate) struct LoginArgs {
    /// The user to log in as [default: the default user]
    #[arg(long, help_heading = HEADING)]
    user: Option<String>,
    /// Its password. The variable keeps it out of `ps`
    #[arg(long, env = "REDISCLI_AUTH", hide_env_values = true, help_heading = HEADING)]
    #[arg(allow_hyphen_values = true)]
    password: Option<String>,
}

impl LoginArgs {
    /// The words that follow `AUTH`: none if there is no password.
    pub(crate) fn words(&self) -> Result<Vec<Vec<u8>>> {
        ensure!(self.user.is_none() || self.password.is_some(), "--user needs a password");
        Ok(self.user.iter().chain(&self.password).map(|word| word.clone().into()).collect())
    }
}
