//! The node's certificate.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use tactus_model::Tls;
use tokio_rustls::TlsAcceptor;

/// A certificate with its key.
#[derive(Debug, Clone)]
pub struct Identity(Arc<ServerConfig>);

impl Identity {
    /// Reads the two files, or says what is wrong with them.
    pub fn load(Tls { cert, key }: &Tls) -> Result<Self, String> {
        let unreadable = |what: &str, path: &Path, error| {
            // Any other error could quote the key.
            let why = if let pem::Error::Io(error) = error {
                error.to_string()
            } else {
                "it has none in PEM".into()
            };
            format!("cannot read a {what} from {}: {why}", path.display())
        };
        let chain =
            CertificateDer::pem_file_iter(cert).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.and_then(|chain| {
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        });
        let chain = chain.map_err(|error| unreadable("certificate", cert, error))?;
        let secret = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| unreadable("private key", key, error))?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret));
        let mut config = config.map_err(|why| {
            format!("{} does not go with {}: {why}", key.display(), cert.display())
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // Its lock would be shared by the loops of all classes.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self(config.into()))
    }
}

/// The identity that new connections get, on every port.
#[derive(Debug, Clone, Default)]
pub struct Certificate(Arc<RwLock<Option<Identity>>>);

impl Certificate {
    /// With none, the ports speak plain HTTP.
    pub fn set(&self, identity: Option<Identity>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = identity;
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .map(|identity| identity.0.into())
    }
}
