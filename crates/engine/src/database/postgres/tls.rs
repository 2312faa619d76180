//! TLS that always checks the server's certificate and name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier,
};

use crate::settings_file::read_settings_file;
use ledger_core::limits::SETTINGS_FILE_BYTES;
use ledger_core::{Error, Result};

/// Paths of PEM files.
pub struct Files<'a> {
    /// In place of the system's authorities.
    pub roots: Option<&'a str>,
    /// The client's own certificate, and its key.
    pub certificate: Option<&'a str>,
    pub key: Option<&'a str>,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which is all that the warning is about")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_safe_default_protocol_versions().expect("ring supports the default versions")
}

/// The driver wants a configuration even for plain text. This one trusts nobody.
pub fn unused() -> ClientConfig {
    builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth()
}

pub fn verifying(files: &Files) -> Result<ClientConfig> {
    let trusted = match files.roots {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => read_pem(path)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    let by_chain = by_chain.map_err(|_| {
        Error::invalid("there is no authority to check the database's certificate against")
            .hint("name its certificate with ?sslrootcert=FILE")
    })?;
    let builder = builder().dangerous().with_custom_certificate_verifier(Arc::new(Verifier { by_chain, trusted }));
    let mut config = match (files.certificate, files.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => builder
            .with_client_auth_cert(read_pem(certificate)?, read_pem::<PrivateKeyDer>(key)?.remove(0))
            .map_err(|cause| Error::invalid(format!("`sslcert` and `sslkey` cannot be used: {cause}")))?,
        _ => return Err(Error::invalid("`sslcert` and `sslkey` go together")),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// At least one item.
fn read_pem<T: PemObject>(path: &str) -> Result<Vec<T>> {
    let text = read_settings_file(path.as_ref(), SETTINGS_FILE_BYTES)?;
    let items = T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<T>, _>>();
    let items = items.ok().filter(|items| !items.is_empty());
    items.ok_or_else(|| Error::invalid(format!("{path} does not hold the certificate or key in PEM form")))
}

/// Also accepts a server that shows a trusted certificate itself. `openssl req -x509` marks what it
/// makes as an authority, which the usual check refuses at the end of a chain.
#[derive(Debug)]
struct Verifier {
    by_chain: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        match self.by_chain.verify_server_cert(shown, chain, name, ocsp, now) {
            // Its dates are checked before that refusal, and fail with an error of their own.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if self.trusted.contains(shown) => {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name).map(|()| ServerCertVerified::assertion())
            }
            checked => checked,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.by_chain.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.by_chain.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
