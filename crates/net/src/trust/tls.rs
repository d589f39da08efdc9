//! Certificates and keys, from PEM files to rustls's configurations.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion, version};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::stream::Stream;

/// Where Debian, Red Hat, and Alpine and macOS keep the authorities that they trust.
const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

crate::choice! {
    /// Whether a client must show a certificate.
    pub enum ClientAuth {
        Yes = "yes",
        No = "no",
        Optional = "optional",
    }
}

crate::choice! {
    /// A version of TLS.
    pub enum TlsVersion {
        V12 = "tlsv1.2",
        V13 = "tlsv1.3",
    }
}

/// The files of a certificate chain and of its key.
pub(super) type Identity<'a> = [&'a Path; 2];

/// The dialling end of TLS. It checks that the server's certificate is for the dialled host.
#[derive(Clone)]
pub struct ClientTls(TlsConnector);

impl ClientTls {
    /// Without a file of `authorities` it trusts the system's. No `versions` means all.
    pub fn new(
        authorities: Option<&Path>,
        identity: Option<Identity<'_>>,
        versions: &[TlsVersion],
    ) -> Result<ClientTls> {
        let of_system = || SYSTEM_AUTHORITIES.into_iter().map(Path::new).find(|it| it.exists());
        let authorities = authorities.or_else(of_system);
        let authorities = authorities.context("no authority is trusted: set `tls-ca-cert-file`")?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&supported(versions))?
            .with_root_certificates(read_authorities(authorities)?);
        let config = match identity {
            Some(identity) => builder.with_client_cert_resolver(read_identity(identity)?),
            None => builder.with_no_client_auth(),
        };
        Ok(ClientTls(Arc::new(config).into()))
    }

    pub(super) async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream = self.0.connect(name, socket).await.map_err(|error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidMessage(_)) => {
                    io::Error::new(ErrorKind::InvalidData, "it does not speak TLS")
                }
                _ => io::Error::new(error.kind(), format!("the TLS handshake failed: {error}")),
            }
        })?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }
}

pub(super) fn acceptor(
    identity: Identity<'_>,
    authorities: Option<&Path>,
    clients: ClientAuth,
    versions: &[TlsVersion],
) -> Result<TlsAcceptor> {
    let verifier = || {
        let authorities = authorities.context(
            "clients' certificates cannot be checked: \
             set `tls-ca-cert-file`, or set `tls-auth-clients` to no",
        )?;
        let authorities = read_authorities(authorities)?;
        anyhow::Ok(WebPkiClientVerifier::builder_with_provider(authorities, provider()))
    };
    let verifier = match clients {
        ClientAuth::Yes => verifier()?.build()?,
        ClientAuth::Optional => verifier()?.allow_unauthenticated().build()?,
        ClientAuth::No => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&supported(versions))?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(read_identity(identity)?);
    Ok(Arc::new(config).into())
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but is far quicker to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn supported(versions: &[TlsVersion]) -> Vec<&'static SupportedProtocolVersion> {
    let all = [(TlsVersion::V13, &version::TLS13), (TlsVersion::V12, &version::TLS12)];
    let wanted = all.into_iter().filter(|(it, _)| versions.is_empty() || versions.contains(it));
    wanted.map(|(_, version)| version).collect()
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no certificate in PEM format", path.display());
    Ok(all)
}

fn read_authorities(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(read_certificates(path)?);
    ensure!(!store.is_empty(), "{} holds no certificate that can be used", path.display());
    Ok(Arc::new(store))
}

fn read_identity([chain, key]: Identity<'_>) -> Result<Arc<SingleCertAndKey>> {
    let (certificates, name) = (read_certificates(chain)?, key.display());
    let bytes = std::fs::read(key).with_context(|| format!("cannot read the key in {name}"))?;
    // The parser's own error may quote the file.
    let parsed = PrivateKeyDer::from_pem_slice(&bytes)
        .map_err(|_| anyhow!("{name} holds no unencrypted private key in PEM format"))?;
    let identity =
        CertifiedKey::from_der(certificates, parsed, &provider()).with_context(|| {
            format!("cannot use the key in {name} with the certificate in {}", chain.display())
        })?;
    Ok(Arc::new(identity.into()))
}
