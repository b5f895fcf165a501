//! What it takes to be let into a server. It is worked out off the loop, as that reads files.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tactus_model::{Endpoint, NatsTls, Plan, Secrets};

use crate::{Result, text};

/// For one trigger or sink.
#[derive(Clone, Default)]
pub struct Access {
    /// `user:password`, or a password or token alone.
    pub(crate) login: Option<String>,
    pub(crate) pems: Option<NatsTls>,
    pub(crate) tls: Option<Arc<ClientConfig>>,
}

/// For all those of a version, in file order.
#[derive(Clone)]
pub struct Accesses {
    pub(crate) triggers: Vec<Access>,
    pub(crate) sinks: Vec<Access>,
}

impl Accesses {
    /// `locate` finds an uploaded file under a path that changes with its content. It blocks.
    pub fn new(plan: &Plan, secrets: &Secrets, locate: impl Fn(&str) -> PathBuf) -> Result<Self> {
        let access = |endpoint: Option<&Endpoint>| {
            let Some(endpoint) = endpoint else { return Ok(Access::default()) };
            let pems = endpoint.tls.as_ref().map(|tls| {
                let [ca, cert, key] =
                    [&tls.ca, &tls.cert, &tls.key].map(|path| path.as_deref().map(&locate));
                NatsTls { ca, cert, key }
            });
            let tls = pems
                .as_ref()
                .map(client_tls)
                .transpose()
                .map_err(|why| format!("{endpoint}: {why}"))?;
            Ok(Access {
                login: endpoint.secret.as_ref().map(|name| secrets.0[name].trim().into()),
                pems,
                tls,
            })
        };
        Ok(Self {
            triggers: plan
                .triggers
                .iter()
                .map(|it| access(it.value.source.endpoint()))
                .collect::<Result<_>>()?,
            sinks: plan
                .sinks
                .iter()
                .map(|it| access(it.value.target.endpoint()))
                .collect::<Result<_>>()?,
        })
    }
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        self.login == other.login && self.pems == other.pems
    }
}

/// Without a `ca` it trusts the system's authorities. It blocks.
pub fn client_tls(NatsTls { ca, cert, key }: &NatsTls) -> Result<Arc<ClientConfig>> {
    let certificates = |name, path| {
        let found = CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
        found
            .ok()
            .filter(|found| !found.is_empty())
            .ok_or(format!("`{name}` has no certificate in PEM"))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(ca) => certificates("ca", ca)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(text)?.with_root_certificates(roots);
    let Some((cert, key)) = cert.as_ref().zip(key.as_ref()) else {
        return Ok(builder.with_no_client_auth().into());
    };
    let key = PrivateKeyDer::from_pem_file(key).map_err(|_| "`key` has no private key in PEM")?;
    builder.with_client_auth_cert(certificates("cert", cert)?, key).map(Arc::new).map_err(text)
}
