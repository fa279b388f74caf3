use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A private CA, and its certificate for `localhost` and `127.0.0.1`, as paths of PEM files.
pub struct Certificates {
    pub ca: String,
    pub certificate: String,
    pub key: String,
    _directory: TempDir,
}

impl Certificates {
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let certificate = names.signed_by(&key, &authority).unwrap();

        let directory = TempDir::new().unwrap();
        let save = |name, pem| {
            let path = directory.path().join(name);
            fs::write(&path, pem).unwrap();
            path.display().to_string()
        };
        Self {
            ca: save("ca.pem", authority.pem()),
            certificate: save("certificate.pem", certificate.pem()),
            key: save("key.pem", key.serialize_pem()),
            _directory: directory,
        }
    }

    /// Redis settings that serve TLS on `port`.
    pub fn redis_settings(&self, port: u16) -> String {
        let Self { ca, certificate, key, .. } = self;
        format!(
            "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {ca}\ntls-auth-clients no\n"
        )
    }
}
