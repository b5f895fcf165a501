//! The tables of the node file that lead to other machines: the cluster, and backends.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::Words;
use crate::mistake::Mistake;
use crate::spanned::Spanned;

/// The `[cluster]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterSettings {
    /// Where its state is.
    pub nats: Nats,
    /// The key that every node holds.
    pub key_file: PathBuf,
}

/// How to reach some NATS servers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Nats {
    /// Never empty.
    pub urls: Vec<String>,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// With it, TLS is required.
    pub tls: Option<NatsTls>,
}

/// PEM files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { ca = "ca.pem" }"#)]
pub struct NatsTls {
    /// Who vouches for the servers, if the system's authorities do not.
    pub ca: Option<PathBuf>,
    /// The node's own certificate.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
}

/// A `[backend.NAME]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Via {
    /// JetStream.
    Nats(Nats),
    /// Redis Streams.
    Redis {
        /// With its scheme.
        url: String,
    },
    /// Kafka.
    Kafka {
        /// Its bootstrap servers, with commas between.
        url: String,
    },
}

impl Nats {
    /// The files that it names.
    pub fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let pems = self.tls.iter_mut().flat_map(|tls| [&mut tls.ca, &mut tls.cert, &mut tls.key]);
        pems.chain([&mut self.credentials]).flatten()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [cluster] table with `nats` and `key_file`")]
pub(crate) struct ClusterTable {
    nats: Spanned<Words>,
    credentials: Option<PathBuf>,
    tls: Option<NatsTls>,
    key_file: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [backend.NAME] table with `kind` and `url`")]
pub(crate) struct BackendTable {
    kind: Kind,
    url: Spanned<String>,
    credentials: Option<Spanned<PathBuf>>,
    tls: Option<Spanned<NatsTls>>,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Nats,
    Redis,
    Kafka,
}

impl ClusterTable {
    pub fn check(self) -> Result<ClusterSettings, Mistake> {
        let Self { nats, credentials, tls, key_file } = self;
        if nats.get_ref().0.is_empty() {
            let help = r#"write it as ["nats://127.0.0.1:4222"]"#;
            return Err(Mistake::new(nats.span(), "`nats` names no server", help));
        }
        Ok(ClusterSettings { nats: Nats { urls: nats.into_inner().0, credentials, tls }, key_file })
    }
}

impl BackendTable {
    pub fn check(self) -> Result<Via, Mistake> {
        let Self { kind, url, credentials, tls } = self;
        let extra = credentials.as_ref().map(Spanned::span).or(tls.as_ref().map(Spanned::span));
        if let Some(span) = extra.filter(|_| kind != Kind::Nats) {
            return Err(Mistake::new(span, "only a `nats` backend has this key", "remove it"));
        }
        let (span, url) = (url.span(), url.into_inner().trim().to_owned());
        if url.is_empty() {
            return Err(Mistake::new(span, "`url` is empty", "give the server's HOST:PORT"));
        }
        Ok(match kind {
            Kind::Nats => Via::Nats(Nats {
                urls: url.split(',').map(|url| url.trim().into()).collect(),
                credentials: credentials.map(Spanned::into_inner),
                tls: tls.map(Spanned::into_inner),
            }),
            Kind::Redis if url.contains("://") => Via::Redis { url },
            Kind::Redis => Via::Redis { url: format!("redis://{url}") },
            Kind::Kafka => Via::Kafka { url },
        })
    }
}
