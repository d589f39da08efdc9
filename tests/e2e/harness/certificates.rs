//! An authority of a test's own, and a certificate from it for this machine.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub(crate) struct Certificates {
    /// The paths of the files.
    pub(crate) authority: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
    _folder: TempDir,
}

impl Certificates {
    pub(crate) fn new() -> Certificates {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (own, key) =
            (CertificateParams::new(["127.0.0.1".into()]), KeyPair::generate().unwrap());
        let certificate = own.unwrap().signed_by(&key, &authority).unwrap();

        let folder = TempDir::new().unwrap();
        let write = |name: &str, text: String| {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            path.display().to_string()
        };
        Certificates {
            authority: write("ca.crt", authority.pem()),
            certificate: write("own.crt", certificate.pem()),
            key: write("own.key", key.serialize_pem()),
            _folder: folder,
        }
    }

    /// `args`, and the flags by which a server or a command takes all three files.
    pub(crate) fn with<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        let flags = [
            ["--tls-ca-cert-file", &self.authority],
            ["--tls-cert-file", &self.certificate],
            ["--tls-key-file", &self.key],
        ];
        [args, flags.as_flattened()].concat()
    }
}
