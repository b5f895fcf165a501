//! MQTT 5 as a trigger and as a sink, both at QoS 1.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hyper::Uri;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Filter, Packet, PubAckReason, Publish, PublishProperties, RetainForwardRule,
    SubscribeReasonCode,
};
use rumqttc::v5::{AsyncClient, Event, EventLoop, MqttOptions};
use rumqttc::{NetworkOptions, Outgoing, TlsConfiguration, Transport};
use tactus_model::{Endpoint, attributes};
use tactus_mom::backend::Stored;
use tactus_trigger::Workflow;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::intake::{Intake, Message};
use crate::sinks::{Outlet, attribute};
use crate::{Access, Result, fingerprint, text};

/// The most messages that a broker may send before one is acknowledged.
const IN_FLIGHT: u16 = 1024;
/// For how long a broker keeps the messages of a trigger that is away, in seconds.
const SESSION: u32 = 24 * 3600;
const PATIENCE: Duration = Duration::from_secs(10);
/// The protocol's own limit. A broker silently drops what is over a client's.
const MAX_PACKET: u32 = (1 << 28) - 1;

fn options(id: String, url: &str, Access { login, tls, .. }: &Access) -> Result<MqttOptions> {
    let url: Uri = url.parse().map_err(text)?;
    let port = url.port_u16().unwrap_or(if tls.is_some() { 8883 } else { 1883 });
    let (mut options, mut network) =
        (MqttOptions::new(id, url.host().unwrap_or_default(), port), NetworkOptions::new());
    network.set_tcp_nodelay(true);
    options
        .set_network_options(network)
        .set_keep_alive(PATIENCE)
        .set_max_packet_size(Some(MAX_PACKET));
    if let Some(login) = login {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        options.set_credentials(user, password);
    }
    if let Some(tls) = tls {
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls.clone())));
    }
    Ok(options)
}

/// For one connection. The next has a client of its own, which no late acknowledgement can reach.
pub(crate) async fn listen<W: Workflow>(intake: &Rc<Intake<W>>, endpoint: &Endpoint) -> Result {
    let id = format!(
        "tactus-{}-{}-{}",
        intake.duty.surroundings.realm,
        intake.duty.workflow,
        fingerprint(&endpoint.topic)
    );
    let mut options = options(id, &endpoint.url, &intake.duty.access)?;
    options
        .set_manual_acks(true)
        .set_clean_start(false)
        .set_receive_maximum(Some(IN_FLIGHT))
        .set_session_expiry_interval(Some(SESSION));
    let (client, mut connection) = AsyncClient::new(options, IN_FLIGHT.into());
    let filter = Filter {
        retain_forward_rule: RetainForwardRule::OnNewSubscribe,
        ..Filter::new(&endpoint.topic, QoS::AtLeastOnce)
    };
    client.subscribe_many([filter]).await.map_err(text)?;
    let (verdicts, mut in_order) = mpsc::unbounded_channel::<(Publish, oneshot::Receiver<()>)>();
    let verdicts = RefCell::new(Some(verdicts));
    let read = async {
        loop {
            match connection.poll().await.map_err(text)? {
                Event::Incoming(Packet::SubAck(answer)) => match answer.return_codes[..] {
                    [SubscribeReasonCode::Success(_)] => intake.set_health(Ok(())),
                    ref codes => {
                        return Err(format!("the broker refused the subscription: {codes:?}"));
                    }
                },
                Event::Incoming(Packet::Publish(publish)) if !intake.is_stopped() => {
                    let mut message = message(&publish);
                    if publish.qos != QoS::AtMostOnce {
                        let (done, verdict) = oneshot::channel();
                        message.ack = Some(Box::new(|| _ = done.send(())));
                        if let Some(verdicts) = &*verdicts.borrow() {
                            _ = verdicts.send((publish, verdict));
                        }
                    }
                    intake.offer(message).await;
                }
                Event::Outgoing(Outgoing::Disconnect) => return Ok(()),
                _ => {}
            }
        }
    };
    // The protocol wants them in the order in which the messages came.
    let acknowledge = async {
        while let Some((publish, verdict)) = in_order.recv().await {
            _ = verdict.await.is_ok() && client.ack(&publish).await.is_ok();
        }
        let _ = client.disconnect().await;
    };
    let leave = async {
        intake.stopped().await;
        intake.settle().await;
        verdicts.take();
        tokio::time::sleep(PATIENCE).await;
    };
    tokio::select! {
        heard = read => heard,
        _ = async { tokio::join!(acknowledge, leave) } => Ok(()),
    }
}

fn message(Publish { topic, payload, properties, .. }: &Publish) -> Message {
    let mut message = Message::new(payload.clone());
    for PublishProperties { content_type, user_properties, .. } in properties.iter() {
        let headers = user_properties
            .iter()
            .map(|(name, value)| (format!("header.{}", name.to_lowercase()), value));
        let all =
            headers.chain(content_type.iter().map(|kind| (attributes::CONTENT_TYPE.into(), kind)));
        message = all.fold(message, |message, (key, value)| message.with(&key, value.as_bytes()));
    }
    message.with("topic", topic)
}

pub(crate) struct Publisher {
    endpoint: Endpoint,
    access: Access,
    /// With what became of each publish.
    connection: Option<(AsyncClient, mpsc::UnboundedReceiver<Result>)>,
}

impl Publisher {
    pub fn new(endpoint: Endpoint, access: Access) -> Self {
        Self { endpoint, access, connection: None }
    }
}

impl Outlet for Publisher {
    async fn send(&mut self, events: &[Stored]) -> Result {
        let (client, mut verdicts) =
            match self.connection.take().filter(|(_, verdicts)| verdicts.is_empty()) {
                Some(kept) => kept,
                None => {
                    let id = format!("tactus-{:016x}", rand::random::<u64>());
                    let (client, connection) = AsyncClient::new(
                        options(id, &self.endpoint.url, &self.access)?,
                        Self::BATCH,
                    );
                    let (tell, verdicts) = mpsc::unbounded_channel();
                    spawn_local(drive(connection, tell));
                    (client, verdicts)
                }
            };
        for event in events {
            let notes = [attributes::RUN, attributes::TRACE_PARENT]
                .map(|key| Some((key.into(), attribute(event, key)?)));
            let properties = PublishProperties {
                content_type: attribute(event, attributes::CONTENT_TYPE),
                user_properties: notes.into_iter().flatten().collect(),
                ..PublishProperties::default()
            };
            let topic = self.endpoint.topic.clone();
            client
                .try_publish_with_properties(
                    topic,
                    QoS::AtLeastOnce,
                    false,
                    event.body.clone(),
                    properties,
                )
                .map_err(text)?;
        }
        for _ in events {
            timeout(PATIENCE, verdicts.recv())
                .await
                .ok()
                .flatten()
                .ok_or("the broker did not answer")??;
        }
        self.connection = Some((client, verdicts));
        Ok(())
    }
}

/// Until the connection fails, or nobody listens.
async fn drive(mut connection: EventLoop, tell: mpsc::UnboundedSender<Result>) {
    loop {
        let event =
            tokio::select! { event = connection.poll() => event, () = tell.closed() => return };
        match event {
            Ok(Event::Incoming(Packet::PubAck(ack))) => drop(tell.send(match ack.reason {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => Ok(()),
                reason => Err(format!("the broker refused it: {reason:?}")),
            })),
            Ok(_) => {}
            Err(why) => return drop(tell.send(Err(why.to_string()))),
        }
    }
}
