//! NATS JetStream. A topic is a stream, and a group is a durable pull consumer.
//!
//! The members do the trimming. Of the server's own ways, one drops an event that comes before its
//! group, and the other allows only one group.

mod pieces;
mod puller;
mod stream;

use bytes::Bytes;
use tactus_nats::Nats;

use self::puller::Puller;
use self::stream::Stream;
use crate::server::{Result, Server, unavailable};

/// The last word of the subject of an event that is in one message.
const WHOLE: &str = "whole";

pub struct JetStream(Nats);

impl JetStream {
    pub async fn open(settings: &tactus_model::Nats, node: &str) -> Result<Self> {
        tactus_nats::connect(settings, node).await.map(Self).map_err(unavailable)
    }
}

impl Server for JetStream {
    const NAME: &str = "NATS";
    const LIMIT: usize = 4096;

    type Member = Puller;

    async fn make(&self, topic: &str) -> Result {
        Stream::of_events(&self.0, topic).make().await
    }

    async fn store(&self, topic: &str, events: &[Bytes]) -> Result {
        let mut messages = Vec::with_capacity(events.len());
        for event in events {
            messages.push(if event.len() > pieces::size(&self.0) {
                pieces::put(&Stream::of_pieces(&self.0, topic), event).await?
            } else {
                (WHOLE.into(), event.clone())
            });
        }
        Stream::of_events(&self.0, topic).append(messages).await.map(drop)
    }

    fn member(&self, topic: &str, group: &str) -> Puller {
        Puller::new(&self.0, topic, group)
    }
}
