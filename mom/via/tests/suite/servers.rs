//! How the servers differ.

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use serde_json::Value;
use tactus_model::Via;
use tactus_testbed::{Kafka, Nats, Redis};

pub trait Server {
    fn settings(&self) -> Via;
    fn kill(&mut self);
    fn restart(&mut self);

    /// The largest event, in MiB.
    fn limit(&self) -> usize;

    fn keeps_order(&self) -> bool {
        true
    }

    /// How many messages it holds for a topic, unless it deletes them only with age.
    async fn stored(&self, topic: &str) -> Option<u64>;
}

pub fn settings(kind: &str, url: String) -> Via {
    match kind {
        "NATS" => Via::Nats(tactus_model::Nats { urls: vec![url], ..Default::default() }),
        "Redis" => Via::Redis { url },
        _ => Via::Kafka { url },
    }
}

pub fn kind_and_url(settings: &Via) -> (&str, &str) {
    match settings {
        Via::Nats(nats) => ("NATS", &nats.urls[0]),
        Via::Redis { url } => ("Redis", url),
        Via::Kafka { url } => ("Kafka", url),
    }
}

impl Server for Nats {
    fn settings(&self) -> Via {
        Via::Nats(tactus_model::Nats { urls: self.urls(), ..Default::default() })
    }

    fn kill(&mut self) {
        self.kill(0);
    }

    fn restart(&mut self) {
        self.restart(0);
    }

    fn limit(&self) -> usize {
        4096
    }

    async fn stored(&self, topic: &str) -> Option<u64> {
        let list: Value = serde_json::from_str(&self.ask("STREAM.LIST", "")).unwrap();
        let is_ours = |stream: &&Value| {
            stream["config"]["name"].as_str().unwrap().starts_with(&topic.replace('.', "~"))
        };
        let streams = list["streams"].as_array().unwrap().iter().filter(is_ours);
        streams.map(|stream| stream["state"]["messages"].as_u64()).sum()
    }
}

impl Server for Redis {
    fn settings(&self) -> Via {
        Via::Redis { url: self.url() }
    }

    fn kill(&mut self) {
        self.kill();
    }

    fn restart(&mut self) {
        self.restart();
    }

    fn limit(&self) -> usize {
        512
    }

    async fn stored(&self, topic: &str) -> Option<u64> {
        let mut client = redis::Client::open(self.url()).unwrap();
        Some(redis::cmd("XLEN").arg(topic).query(&mut client).unwrap())
    }
}

impl Server for Kafka {
    fn settings(&self) -> Via {
        Via::Kafka { url: self.url() }
    }

    fn kill(&mut self) {
        self.kill();
    }

    fn restart(&mut self) {
        self.restart();
    }

    fn limit(&self) -> usize {
        96
    }

    fn keeps_order(&self) -> bool {
        false
    }

    async fn stored(&self, topic: &str) -> Option<u64> {
        let admin: AdminClient<_> =
            ClientConfig::new().set("bootstrap.servers", self.url()).create().unwrap();
        let (topic, options) = (ResourceSpecifier::Topic(topic), AdminOptions::new());
        let config = admin.describe_configs([&topic], &options).await.unwrap().remove(0).unwrap();
        assert_eq!(config.get("retention.ms").unwrap().value.as_deref(), Some("86400000"));
        None
    }
}
