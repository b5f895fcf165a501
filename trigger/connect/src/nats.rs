//! NATS as a trigger and as a sink: plain subjects, or with `stream` those that JetStream keeps.

use std::rc::Rc;
use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, AckKind};
use async_nats::{HeaderMap, HeaderValue};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tactus_model::{Endpoint, attributes};
use tactus_mom::backend::Stored;
use tactus_nats::{Nats, PATIENCE};
use tactus_trigger::Workflow;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::intake::{Intake, Message};
use crate::sinks::{Outlet, attribute};
use crate::{Access, Result, Surroundings, fingerprint, text};

/// A message comes again once its holder has been silent for this long.
const LEASE: Duration = Duration::from_secs(6);
const FETCH: usize = 64;

async fn connect(
    endpoint: &Endpoint,
    access: &Access,
    surroundings: &Surroundings,
) -> Result<Nats> {
    let urls = endpoint.url.split(',').map(String::from).collect();
    let settings = tactus_model::Nats { urls, credentials: None, tls: access.pems.clone() };
    tactus_nats::connect_as(
        &settings,
        &format!("tactus {}", surroundings.node),
        access.login.as_deref(),
    )
    .await
    .map_err(text)
}

pub(crate) async fn listen<W: Workflow>(
    intake: &Rc<Intake<W>>,
    endpoint: &Endpoint,
    group: &str,
) -> Result {
    let (nats, mut acks) =
        (connect(endpoint, &intake.duty.access, &intake.duty.surroundings).await?, JoinSet::new());
    let read = async {
        nats.call(nats.client.flush()).await.map_err(text)?;
        match &endpoint.stream {
            Some(stream) => consume(intake, &nats, stream, &endpoint.topic, group, &mut acks).await,
            None => {
                let mut messages = nats
                    .client
                    .queue_subscribe(endpoint.topic.clone(), group.into())
                    .await
                    .map_err(text)?;
                nats.call(nats.client.flush()).await.map_err(text)?;
                intake.set_health(Ok(()));
                while let Some(heard) = messages.next().await {
                    intake.offer(message(&heard)).await;
                }
                Err("the subscription has ended".into())
            }
        }
    };
    let heard = intake.until_stopped(read).await;
    intake.settle().await;
    let _ = timeout(PATIENCE, async { (acks.join_all().await, nats.client.flush().await) }).await;
    heard
}

async fn consume<W: Workflow>(
    intake: &Rc<Intake<W>>,
    nats: &Nats,
    stream: &str,
    subject: &str,
    group: &str,
    acks: &mut JoinSet<()>,
) -> Result {
    let name = format!("{group}-{}", fingerprint(subject)).replace('.', "_");
    let config = pull::Config {
        durable_name: Some(name),
        filter_subject: subject.into(),
        ack_wait: LEASE,
        ..Default::default()
    };
    let consumer =
        nats.call(nats.jetstream.create_consumer_on_stream(config, stream)).await.map_err(text)?;
    intake.set_health(Ok(()));
    loop {
        let fetch =
            consumer.stream().max_messages_per_batch(FETCH).expires(LEASE / 2).heartbeat(LEASE / 6);
        let mut messages = fetch.messages().await.map_err(text)?;
        while let Some(heard) = messages.next().await {
            let (heard, (done, verdict)) = (heard.map_err(text)?, oneshot::channel());
            let message = Message { ack: Some(Box::new(|| _ = done.send(()))), ..message(&heard) };
            while acks.try_join_next().is_some() {}
            acks.spawn_local(hold(heard, verdict));
            intake.offer(message).await;
        }
    }
}

/// Renews a message's lease until it is done or given back.
async fn hold(message: jetstream::Message, mut verdict: oneshot::Receiver<()>) {
    loop {
        let kind = tokio::select! {
            done = &mut verdict => if done.is_ok() { AckKind::Ack } else { AckKind::Nak(None) },
            () = sleep(LEASE / 3) => AckKind::Progress,
        };
        // If the server does not hear, the lease runs out.
        if message.ack_with(kind).await.is_err() || !matches!(kind, AckKind::Progress) {
            return;
        }
    }
}

fn message(heard: &async_nats::Message) -> Message {
    let headers = heard.headers.iter().flat_map(HeaderMap::iter).filter_map(|(name, values)| {
        Some((name.to_string().to_lowercase(), values.last()?.as_str().as_bytes()))
    });
    let message =
        headers.fold(Message::new(heard.payload.clone()), |message, (name, value)| match &*name {
            attributes::CONTENT_TYPE => message.with(&name, value),
            _ => message.with(&format!("header.{name}"), value),
        });
    message.with("topic", heard.subject.as_bytes())
}

pub(crate) struct Publisher {
    nats: Nats,
    endpoint: Endpoint,
}

impl Publisher {
    pub async fn new(
        endpoint: Endpoint,
        access: &Access,
        surroundings: &Surroundings,
    ) -> Result<Self> {
        Ok(Self { nats: connect(&endpoint, access, surroundings).await?, endpoint })
    }
}

impl Outlet for Publisher {
    async fn send(&mut self, events: &[Stored]) -> Result {
        let (nats, Endpoint { topic, stream, .. }) = (&self.nats, &self.endpoint);
        let mut receipts = Vec::new();
        for event in events {
            let mut headers = HeaderMap::new();
            let run = attribute(event, attributes::RUN);
            for (name, value) in [
                ("Content-Type", attribute(event, attributes::CONTENT_TYPE)),
                (attributes::TRACE_PARENT, attribute(event, attributes::TRACE_PARENT)),
                // JetStream drops a repeat by it.
                ("Nats-Msg-Id", run.as_ref().map(|run| format!("{run} {topic}"))),
                ("Nats-Expected-Stream", stream.clone()),
                ("Tactus-Run", run),
            ] {
                value
                    .and_then(|value| value.parse::<HeaderValue>().ok())
                    .into_iter()
                    .for_each(|value| headers.insert(name, value));
            }
            let (subject, body) = (topic.clone(), event.body.clone());
            match stream {
                Some(_) => receipts.push(
                    nats.call(nats.jetstream.publish_with_headers(subject, headers, body))
                        .await
                        .map_err(text)?
                        .into_future(),
                ),
                None => nats
                    .call(nats.client.publish_with_headers(subject, headers, body))
                    .await
                    .map_err(text)?,
            }
        }
        nats.call(try_join_all(receipts)).await.map_err(text)?;
        nats.call(nats.client.flush()).await.map_err(text)
    }
}
