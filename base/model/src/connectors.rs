//! Where a workflow's events come from beside HTTP, and where its outputs go.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::Labels;
use crate::plan::{Located, Retry, StageId};
use crate::units::show_time;

/// A `[[trigger]]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// What it listens to.
    pub source: Source,
    /// The labels of the nodes that may run it.
    pub on: Labels,
    /// In CEL: events with one key stay in order.
    pub key: Option<String>,
    /// How messages are gathered into one event.
    pub batch: Option<Batch>,
}

/// What a trigger listens to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// A topic of a server, as a member of a group where the server has groups.
    Server(Endpoint, String),
    /// A port.
    Udp(SocketAddr),
    /// The times of a cron expression.
    Cron(String),
    /// A steady beat.
    Interval(Duration),
    /// A topic of the node.
    Topic(String),
}

/// A `[[sink]]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sink {
    /// Where outputs go.
    pub target: Target,
    /// Only those of runs that end at this stage.
    pub from: Option<StageId>,
    /// How a delivery is tried again.
    pub retry: Retry,
}

/// Where a sink sends.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Target {
    /// To a server.
    Server(Endpoint),
    /// To a topic of the node.
    Topic(String),
}

/// A topic on a server, or the URL of a webhook.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// What the server speaks.
    pub protocol: Protocol,
    /// It has no password.
    pub url: String,
    /// Empty for a webhook.
    pub topic: String,
    /// For NATS, the JetStream stream that keeps the topic.
    pub stream: Option<String>,
    /// The name of the secret with which to log in.
    pub secret: Option<String>,
    /// With it, the connection is encrypted.
    pub tls: Option<Pems>,
}

/// What a server speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is a product's name")]
pub enum Protocol {
    Mqtt,
    Nats,
    Redis,
    Kafka,
    Webhook,
}

/// Uploaded PEM files.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pems {
    /// Who vouches for the server, if the system's authorities do not.
    pub ca: Option<String>,
    /// The client's own certificate.
    pub cert: Option<String>,
    /// Its private key.
    pub key: Option<String>,
}

/// How many messages make one event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The most.
    pub max: usize,
    /// The longest that the first waits for the others.
    pub wait: Duration,
}

impl Source {
    /// As the workflow file names it.
    pub fn kind(&self) -> String {
        match self {
            Self::Server(endpoint, _) => endpoint.protocol.to_string(),
            Self::Udp(_) => "udp".into(),
            Self::Cron(_) => "cron".into(),
            Self::Interval(_) => "interval".into(),
            Self::Topic(_) => "topic".into(),
        }
    }

    /// Its server, if it has one.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        if let Self::Server(endpoint, _) = self { Some(endpoint) } else { None }
    }
}

impl Target {
    /// Its server, if it has one.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        if let Self::Server(endpoint) = self { Some(endpoint) } else { None }
    }
}

impl Endpoint {
    /// The files that a deploy must upload for it.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.tls.iter().flat_map(|tls| [&tls.ca, &tls.cert, &tls.key]).flatten().map(String::as_str)
    }
}

impl crate::Plan {
    /// The servers of its triggers and sinks, each with its place in the file.
    pub fn endpoints(&self) -> impl Iterator<Item = Located<&Endpoint>> {
        let triggers = self.triggers.iter().map(|it| (it.value.source.endpoint(), &it.span));
        let sinks = self.sinks.iter().map(|it| (it.value.target.endpoint(), &it.span));
        triggers
            .chain(sinks)
            .filter_map(|(value, span)| Some(Located { value: value?, span: span.clone() }))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.protocol {
            // A query often holds a token.
            Protocol::Webhook => {
                write!(f, "webhook {}", self.url.split('?').next().unwrap_or_default())
            }
            protocol => write!(f, "{protocol} {} at {}", self.topic, self.url),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Server(endpoint, _) => endpoint.fmt(f),
            Self::Udp(address) => write!(f, "udp {address}"),
            Self::Cron(schedule) => write!(f, "cron {schedule}"),
            Self::Interval(every) => write!(f, "interval {}", show_time(*every)),
            Self::Topic(topic) => write!(f, "topic {topic}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Server(endpoint) => endpoint.fmt(f),
            Self::Topic(topic) => write!(f, "topic {topic}"),
        }
    }
}
