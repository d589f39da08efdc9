//! The settings that every server role has, and the [`Trust`] that they come to.
//!
//! A cluster member speaks TLS on all its ports and links, or on none. So it has one address, and
//! whatever tells a client of that address is right for every client.

use std::path::Path;

use anyhow::{Result, bail};

use super::tls::{self, Identity};
use super::{ClientAuth, ClientTls, Dialer, Door, Secret, TlsVersion, Trust};
use crate::settings::{Origin, Provenance};

/// As [`settings!`](crate::settings!), with the rows that every server role has added at the end.
/// The struct must have `port`, `bind`, `external_address`, `loglevel` and `log_format`.
#[macro_export]
macro_rules! server_settings {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($rows:tt)* } $($dialect:tt)*) => {
        $crate::settings! {
            $(#[$meta])*
            $vis struct $name {
                $($rows)*
                /// The file that holds the cluster's secret, which every member needs.
                /// `skerry secret` makes one.
                cluster_secret_file: Option<std::path::PathBuf> = "", fixed;
                /// The secret itself, from a file of settings or a variable, and never from a flag.
                cluster_secret: Option<$crate::trust::Secret> = "", fixed + Secret;
                /// The port for TLS, or 0 for none. On a cluster member it takes the place of
                /// `port`, and turns TLS on for every port and link.
                tls_port: u16 = "0", fixed;
                /// This server's certificate, followed by any intermediate ones, in PEM format.
                tls_cert_file: Option<std::path::PathBuf> = "", fixed;
                /// Its private key, unencrypted.
                tls_key_file: Option<std::path::PathBuf> = "", fixed;
                /// The certificate to show to other servers, if not that one.
                tls_client_cert_file: Option<std::path::PathBuf> = "", fixed;
                /// Its private key, unencrypted.
                tls_client_key_file: Option<std::path::PathBuf> = "", fixed;
                /// The authorities that sign the certificates of clients and of other servers.
                tls_ca_cert_file: Option<std::path::PathBuf> = "", fixed;
                /// Whether a TLS client must show a certificate.
                tls_auth_clients: $crate::trust::ClientAuth = "yes", fixed;
                /// The versions of TLS to speak. By default, both.
                tls_protocols: Vec<$crate::trust::TlsVersion> = "", fixed;
                /// Whether a standalone replica reaches its master by TLS. On a cluster member, it
                /// may only agree with `tls-port`.
                tls_replication: bool = "no", fixed;
                /// On a cluster member, it may only agree with `tls-port`.
                tls_cluster: bool = "no", fixed;
                /// A port for metrics, probes and the dashboard alone. With none, a cluster member
                /// serves them on its gRPC port, and a standalone node does not serve them.
                http_port: Option<u16> = "", fixed;
                /// Further host names under which those are served while no password is needed.
                http_hosts: Vec<String> = "", fixed;
            }
            $($dialect)*
        }

        impl $name {
            pub fn logging(&self, role: &'static str) -> $crate::process::Logging {
                let (level, format) = (self.loglevel, self.log_format);
                $crate::process::Logging { level, format, role, port: self.trust().member_port() }
            }

            /// `host` is the one that it announces.
            pub fn http(&self, host: Option<String>) -> $crate::http::HttpSettings<'_> {
                let external = self.external_address.as_ref().map(|it| it.host.clone());
                let hosts = self.http_hosts.iter().cloned().chain(host).chain(external).collect();
                $crate::http::HttpSettings { bind: &self.bind, port: self.http_port, hosts }
            }

            pub fn trust(&self) -> $crate::trust::TrustSettings<'_> {
                $crate::trust::TrustSettings {
                    port: self.port,
                    secret: self.cluster_secret.as_ref(),
                    secret_file: self.cluster_secret_file.as_deref(),
                    tls_port: self.tls_port,
                    identity: [&self.tls_cert_file, &self.tls_key_file].map(Option::as_deref),
                    client_identity: [&self.tls_client_cert_file, &self.tls_client_key_file]
                        .map(Option::as_deref),
                    authorities: self.tls_ca_cert_file.as_deref(),
                    client_auth: self.tls_auth_clients,
                    versions: &self.tls_protocols,
                    tls_replication: self.tls_replication,
                    tls_cluster: self.tls_cluster,
                    provenance: &self.provenance,
                }
            }
        }
    };
}

/// The rows of [`server_settings!`], whichever role's they are.
pub struct TrustSettings<'a> {
    pub port: u16,
    pub secret: Option<&'a Secret>,
    pub secret_file: Option<&'a Path>,
    pub tls_port: u16,
    pub identity: [Option<&'a Path>; 2],
    pub client_identity: [Option<&'a Path>; 2],
    pub authorities: Option<&'a Path>,
    pub client_auth: ClientAuth,
    pub versions: &'a [TlsVersion],
    pub tls_replication: bool,
    pub tls_cluster: bool,
    pub provenance: &'a Provenance,
}

impl TrustSettings<'_> {
    /// Where a cluster member serves clients.
    pub fn member_port(&self) -> u16 {
        if self.tls_port == 0 { self.port } else { self.tls_port }
    }

    /// Reads the files of a cluster member.
    pub fn for_member(&self) -> Result<Trust> {
        const ALL_OR_NONE: &str = "a cluster member speaks TLS everywhere or nowhere";
        let (has_tls, origins) = (self.tls_port != 0, self.provenance);
        if has_tls && self.port != 0 && origins.origin("port").is_some() {
            bail!(origins.blame("port", format!("{ALL_OR_NONE}: with `tls-port`, set it to 0")));
        }
        for (name, is_on) in
            [("tls-replication", self.tls_replication), ("tls-cluster", self.tls_cluster)]
        {
            if is_on != has_tls && origins.origin(name).is_some() {
                bail!(origins.blame(name, format!("{ALL_OR_NONE}, as `tls-port` decides")));
            }
        }
        let Some(secret) = self.secret()? else {
            bail!(
                "a cluster member needs the cluster's secret\n\
                 Make one with `skerry secret FILE`, copy it to every member, and name it with \
                 --cluster-secret-file."
            );
        };
        self.load(Some(secret), has_tls)
    }

    /// Reads the files of a node that is in no cluster. Its dialer is for reaching a master.
    pub fn for_standalone(&self) -> Result<Trust> {
        self.load(None, self.tls_replication)
    }

    /// The secret, from whichever setting has it.
    pub fn secret(&self) -> Result<Option<Secret>> {
        let blame = |why| Err(self.provenance.blame("cluster-secret", why));
        match (self.secret, self.secret_file) {
            (Some(_), _) if self.provenance.origin("cluster-secret") == Some(&Origin::Flag) => {
                blame("any user of this machine can read it there: use `cluster-secret-file`")
            }
            (Some(_), Some(_)) => blame("`cluster-secret-file` is set too"),
            (secret, None) => Ok(secret.cloned()),
            (None, Some(path)) => Secret::read(path).map(Some),
        }
    }

    fn load(&self, secret: Option<Secret>, dials_tls: bool) -> Result<Trust> {
        let mut door = Door { secret: secret.clone(), tls: None };
        let mut dialer = Dialer { secret, tls: None };
        let own = || self.pair("tls", self.identity);
        if self.tls_port != 0 {
            let why = "it needs `tls-cert-file` and `tls-key-file`";
            let own = own()?.ok_or_else(|| self.provenance.blame("tls-port", why))?;
            door.tls = Some(tls::acceptor(own, self.authorities, self.client_auth, self.versions)?);
        }
        if dials_tls {
            let shown = self.pair("tls-client", self.client_identity)?.or(own()?);
            dialer.tls = Some(ClientTls::new(self.authorities, shown, self.versions)?);
        }
        Ok(Trust { dialer, door })
    }

    fn pair<'a>(&self, prefix: &str, files: [Option<&'a Path>; 2]) -> Result<Option<Identity<'a>>> {
        match files {
            [Some(chain), Some(key)] => Ok(Some([chain, key])),
            [None, None] => Ok(None),
            _ => bail!("`{prefix}-cert-file` and `{prefix}-key-file` must be set together"),
        }
    }
}
