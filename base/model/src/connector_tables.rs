//! The `[[trigger]]` and `[[sink]]` tables as they are written, and their checks.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use croner::Cron;
use http::Uri;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::KeyRule;
use crate::connectors::{Batch, Endpoint, Pems, Protocol, Sink, Source, Target, Trigger};
use crate::file::RetryTable;
use crate::mistake::Mistake;
use crate::plan::{Located, Next, Retry, Stage};
use crate::spanned::Spanned;
use crate::units::Time;
use crate::validate::{count, labels, retry, secret, time, topic_name};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const MAX_BATCH: usize = 1000;
/// About a minute in all.
const SINK_RETRY: Retry = Retry {
    attempts: 12,
    backoff: Duration::from_millis(100),
    max_backoff: Duration::from_secs(10),
};

type Text = Option<Spanned<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[trigger]] table")]
pub(crate) struct TriggerTable {
    /// What it listens to.
    kind: Spanned<TriggerKind>,
    /// The server.
    url: Text,
    /// The topic, subject or stream. MQTT and NATS take their wildcards.
    topic: Text,
    /// For `nats`: the JetStream stream that keeps the subject.
    stream: Text,
    /// For `nats`, `redis` and `kafka`: the consumer group.
    group: Text,
    /// The secret with which to log in: `user:password`, or a password or token alone.
    secret: Text,
    /// `true`, or the PEM files to use.
    tls: Option<Spanned<TlsValue>>,
    /// For `udp`: the address and port.
    listen: Text,
    /// For `cron`: five fields, or six with seconds first.
    schedule: Text,
    /// For `interval`: the time between ticks.
    every: Option<Spanned<Time>>,
    /// The labels of the nodes that may run it.
    #[serde(default)]
    on: BTreeMap<Spanned<String>, Spanned<String>>,
    /// In CEL, over `attributes` and `body`: events with one key stay in order.
    key: Text,
    /// Gathers messages into a JSON array.
    batch: Option<Spanned<BatchTable>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[sink]] table")]
pub(crate) struct SinkTable {
    /// Where outputs go.
    kind: Spanned<SinkKind>,
    /// The server, or the webhook.
    url: Text,
    /// The topic, subject or stream.
    topic: Text,
    /// For `nats`: the JetStream stream that must have stored each output.
    stream: Text,
    /// The secret with which to log in: `user:password`, or a password or token alone.
    secret: Text,
    /// `true`, or the PEM files to use.
    tls: Option<Spanned<TlsValue>>,
    /// Only runs that end at this stage.
    from: Text,
    /// How a delivery is tried again, before it becomes a dead letter.
    retry: Option<RetryTable>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TriggerKind {
    Mqtt,
    Udp,
    Cron,
    Interval,
    Topic,
    Nats,
    Redis,
    Kafka,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SinkKind {
    Mqtt,
    Topic,
    Nats,
    Redis,
    Kafka,
    Webhook,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"expected `true`, or a table with `ca`, `cert` or `key`"#)]
enum TlsValue {
    Switch(bool),
    Files(Pems),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { max = 100, wait = "50ms" }"#)]
struct BatchTable {
    /// The most messages in one event.
    max: Option<Spanned<i64>>,
    /// The longest that the first waits for the others.
    wait: Option<Spanned<Time>>,
}

/// The keys of one table, of which its kind takes those that it needs.
struct Keys {
    kind: String,
    at_kind: Range<usize>,
    texts: BTreeMap<&'static str, Spanned<String>>,
    tls: Option<Spanned<TlsValue>>,
}

impl TriggerTable {
    pub fn check(self, workflow: &str) -> Result<Located<Trigger>, Mistake> {
        let Self {
            kind,
            url,
            topic,
            stream,
            group,
            secret,
            tls,
            listen,
            schedule,
            mut every,
            on,
            mut key,
            mut batch,
        } = self;
        let texts = [
            ("url", url),
            ("topic", topic),
            ("stream", stream),
            ("group", group),
            ("secret", secret),
            ("listen", listen),
            ("schedule", schedule),
        ];
        let mut keys = Keys::new(&kind, texts, tls);
        let mut server = |protocol| {
            let endpoint = keys.endpoint(protocol)?;
            let group = (protocol != Protocol::Mqtt).then(|| keys.texts.remove("group")).flatten();
            let group = group.map(topic_name).transpose()?.unwrap_or(format!("tactus-{workflow}"));
            Ok::<_, Mistake>(Source::Server(endpoint, group))
        };
        let source = match kind.get_ref() {
            TriggerKind::Mqtt => server(Protocol::Mqtt)?,
            TriggerKind::Nats => server(Protocol::Nats)?,
            TriggerKind::Redis => server(Protocol::Redis)?,
            TriggerKind::Kafka => server(Protocol::Kafka)?,
            TriggerKind::Udp => Source::Udp(address(&keys.need("listen", "127.0.0.1:5000")?)?),
            TriggerKind::Topic => Source::Topic(topic_name(keys.need("topic", "frames")?)?),
            TriggerKind::Cron => Source::Cron(cron(keys.need("schedule", "*/5 * * * *")?)?),
            TriggerKind::Interval => Source::Interval(interval(
                every.take().ok_or_else(|| keys.missing("every", "10ms"))?,
            )?),
        };
        let mut trigger = Trigger { source, on: labels(on)?, key: None, batch: None };
        if !matches!(trigger.source, Source::Cron(_) | Source::Interval(_)) {
            trigger.key = key.take().map(key_rule).transpose()?;
            trigger.batch = batch.take().map(|batch| batch.into_inner().check()).transpose()?;
        }
        let unused = [
            ("every", every.map(|it| it.span())),
            ("key", key.map(|it| it.span())),
            ("batch", batch.map(|it| it.span())),
        ];
        keys.finish(unused).map(|span| Located { value: trigger, span })
    }
}

impl SinkTable {
    pub fn check(self, stages: &[Stage]) -> Result<Located<Sink>, Mistake> {
        let Self { kind, url, topic, stream, secret, tls, from, retry: table } = self;
        let at_topic = topic.as_ref().map(Spanned::span).unwrap_or_default();
        let mut keys = Keys::new(
            &kind,
            [("url", url), ("topic", topic), ("stream", stream), ("secret", secret)],
            tls,
        );
        let target = match kind.get_ref() {
            SinkKind::Mqtt => Target::Server(keys.endpoint(Protocol::Mqtt)?),
            SinkKind::Nats => Target::Server(keys.endpoint(Protocol::Nats)?),
            SinkKind::Redis => Target::Server(keys.endpoint(Protocol::Redis)?),
            SinkKind::Kafka => Target::Server(keys.endpoint(Protocol::Kafka)?),
            SinkKind::Webhook => Target::Server(keys.endpoint(Protocol::Webhook)?),
            SinkKind::Topic => Target::Topic(topic_name(keys.need("topic", "alarms")?)?),
        };
        if target.endpoint().is_some_and(has_wildcard) {
            return Err(Mistake::new(
                at_topic,
                "a sink cannot publish to a wildcard",
                "name one topic",
            ));
        }
        let from = from.map(|from| last_stage(&from, stages)).transpose()?;
        let retry = table.map(retry).transpose()?.unwrap_or(SINK_RETRY);
        keys.finish([]).map(|span| Located { value: Sink { target, from, retry }, span })
    }
}

impl BatchTable {
    fn check(self) -> Result<Batch, Mistake> {
        Ok(Batch {
            max: count(self.max, "max", 1..=MAX_BATCH)?.unwrap_or(100),
            wait: time(self.wait)?.unwrap_or(Duration::from_millis(50)),
        })
    }
}

impl Keys {
    fn new<const N: usize>(
        kind: &Spanned<impl Serialize>,
        texts: [(&'static str, Text); N],
        tls: Option<Spanned<TlsValue>>,
    ) -> Self {
        Self {
            kind: serde_json::json!(kind.get_ref()).as_str().unwrap_or_default().into(),
            at_kind: kind.span(),
            texts: texts.into_iter().filter_map(|(key, text)| Some((key, text?))).collect(),
            tls,
        }
    }

    fn missing(&self, key: &str, example: &str) -> Mistake {
        let cause = format!("the kind `{}` needs `{key}`", self.kind);
        Mistake::new(self.at_kind.clone(), cause, format!("add one, such as {key} = {example:?}"))
    }

    fn need(&mut self, key: &str, example: &str) -> Result<Spanned<String>, Mistake> {
        let text = self.texts.remove(key).filter(|text| !text.get_ref().is_empty());
        text.ok_or_else(|| self.missing(key, example))
    }

    fn endpoint(&mut self, protocol: Protocol) -> Result<Endpoint, Mistake> {
        let (example, schemes) = match protocol {
            Protocol::Mqtt => ("mqtt://127.0.0.1:1883", &["mqtt", "mqtts"][..]),
            Protocol::Nats => ("nats://127.0.0.1:4222", &["nats", "tls"][..]),
            Protocol::Redis => ("redis://127.0.0.1:6379", &["redis"][..]),
            Protocol::Kafka => ("127.0.0.1:9092", &["kafka"][..]),
            Protocol::Webhook => ("https://example.com/hook", &["http", "https"][..]),
        };
        let (url, is_secure) = url(&self.need("url", example)?, protocol, schemes, example)?;
        let mut endpoint =
            Endpoint { protocol, url, topic: String::new(), stream: None, secret: None, tls: None };
        if protocol != Protocol::Webhook {
            endpoint.topic = topic(self.need("topic", "readings")?, protocol)?;
        }
        if protocol == Protocol::Nats {
            endpoint.stream = self.texts.remove("stream").map(Spanned::into_inner);
        }
        if protocol != Protocol::Kafka
            && let Some(name) = self.texts.remove("secret")
        {
            endpoint.secret = Some(secret(name.span(), name.into_inner())?);
        }
        if schemes.len() > 1 {
            endpoint.tls =
                self.tls.take().map(pems).transpose()?.flatten().or(is_secure.then(Pems::default));
        }
        Ok(endpoint)
    }

    /// Refuses a key that nothing took. Returns the place of `kind`.
    fn finish<const N: usize>(
        self,
        others: [(&str, Option<Range<usize>>); N],
    ) -> Result<Range<usize>, Mistake> {
        let texts = self.texts.iter().map(|(&key, text)| (key, Some(text.span())));
        let mut unused = texts.chain([("tls", self.tls.map(|tls| tls.span()))]).chain(others);
        match unused.find_map(|(key, span)| Some((key, span?))) {
            Some((key, span)) => Err(Mistake::new(
                span,
                format!("the kind `{}` has no `{key}`", self.kind),
                "remove it",
            )),
            None => Ok(self.at_kind),
        }
    }
}

/// With the first of `schemes` if it has none, and whether it has the second, which is the secure one.
fn url(
    text: &Spanned<String>,
    protocol: Protocol,
    schemes: &[&str],
    example: &str,
) -> Result<(String, bool), Mistake> {
    let written = text.get_ref().trim();
    let is_list = matches!(protocol, Protocol::Nats | Protocol::Kafka);
    let (mut all, mut is_secure) = (Vec::new(), false);
    for one in written.split(|c| is_list && c == ',').map(str::trim) {
        let (scheme, rest) = one.split_once("://").unwrap_or((schemes[0], one));
        let whole = format!("{scheme}://{rest}");
        let parsed = whole.parse::<Uri>().ok().filter(|_| schemes.contains(&scheme));
        let authority = parsed.as_ref().and_then(Uri::authority);
        if authority.is_some_and(|authority| authority.as_str().contains('@')) {
            let help = "store `user:password` with `tactus secret set`, and name it in `secret`";
            return Err(Mistake::new(
                text.span(),
                "a login does not belong in a workflow file",
                help,
            ));
        }
        let is_whole = |it: &&http::uri::Authority| {
            !it.host().is_empty() && (it.port().is_some() || it.as_str() == it.host())
        };
        if authority.filter(is_whole).is_none() {
            return Err(Mistake::new(
                text.span(),
                format!("this is no URL for `{protocol}`"),
                format!("write it as {example:?}"),
            ));
        }
        is_secure |= schemes.get(1) == Some(&scheme);
        all.push(if protocol == Protocol::Kafka { rest.into() } else { whole });
    }
    Ok((all.join(","), is_secure))
}

fn topic(text: Spanned<String>, protocol: Protocol) -> Result<String, Mistake> {
    let topic = text.get_ref();
    let (is_sound, help) = match protocol {
        Protocol::Mqtt => {
            let levels = topic
                .strip_suffix('#')
                .filter(|rest| rest.is_empty() || rest.ends_with('/'))
                .unwrap_or(topic);
            let is_sound =
                levels.split('/').all(|level| level == "+" || !level.contains(['+', '#']));
            (is_sound, "`+` stands for one whole level, and `#` for all at the end")
        }
        Protocol::Nats => (
            !topic.contains(' ') && !topic.split('.').any(str::is_empty),
            "join words with `.`, and use no space",
        ),
        Protocol::Kafka => return topic_name(text),
        Protocol::Redis | Protocol::Webhook => (true, "use no control character"),
    };
    if is_sound && topic.len() <= 1024 && !topic.contains(char::is_control) {
        return Ok(text.into_inner());
    }
    Err(Mistake::new(text.span(), format!("this is no topic for `{protocol}`"), help))
}

fn has_wildcard(Endpoint { protocol, topic, .. }: &Endpoint) -> bool {
    match protocol {
        Protocol::Mqtt => topic.contains(['+', '#']),
        Protocol::Nats => topic.split('.').any(|word| matches!(word, "*" | ">")),
        _ => false,
    }
}

fn pems(tls: Spanned<TlsValue>) -> Result<Option<Pems>, Mistake> {
    match (tls.span(), tls.into_inner()) {
        (_, TlsValue::Switch(is_on)) => Ok(is_on.then(Pems::default)),
        (_, TlsValue::Files(files)) if files.cert.is_some() == files.key.is_some() => {
            Ok(Some(files))
        }
        (span, _) => {
            Err(Mistake::new(span, "`cert` and `key` go together", "give both, or neither"))
        }
    }
}

fn address(text: &Spanned<String>) -> Result<SocketAddr, Mistake> {
    let address = text.get_ref().trim().replace("localhost", "127.0.0.1").parse().ok();
    let help = "write an IP address and a port, such as 127.0.0.1:5000, or 0.0.0.0:5000 for every interface";
    address
        .filter(|it: &SocketAddr| it.port() > 0)
        .ok_or_else(|| Mistake::new(text.span(), "this is not an address", help))
}

fn cron(text: Spanned<String>) -> Result<String, Mistake> {
    let from = jiff::civil::date(2024, 1, 1).at(0, 0, 0, 0);
    let first =
        text.get_ref().parse().and_then(|cron: Cron| cron.find_next_occurrence(&from, true));
    let help = "give minute, hour, day, month and weekday, such as \"30 6 * * MON-FRI\"";
    let wrong =
        |why| Mistake::new(text.span(), format!("this schedule names no time: {why}"), help);
    first.map_err(wrong).map(|_| text.into_inner())
}

fn interval(every: Spanned<Time>) -> Result<Duration, Mistake> {
    let wrong = Mistake::new(every.span(), "this interval is too short", "give 1ms or more");
    time(Some(every))?.filter(|&every| every >= SHORTEST_INTERVAL).ok_or(wrong)
}

fn key_rule(text: Spanned<String>) -> Result<String, Mistake> {
    KeyRule::new(text.get_ref()).map_err(|mistake| Mistake { span: text.span(), ..mistake })?;
    Ok(text.into_inner())
}

fn last_stage(from: &Spanned<String>, stages: &[Stage]) -> Result<usize, Mistake> {
    let (name, names) = (from.get_ref(), Vec::from_iter(stages.iter().map(|stage| &*stage.name)));
    let Some(id) = names.iter().position(|known| known == name) else {
        return Err(Mistake::new(
            from.span(),
            format!("no stage is named `{name}`"),
            Mistake::suggest(name, &names),
        ));
    };
    if stages[id]
        .next
        .iter()
        .any(|rule| matches!(rule.to, Next::End | Next::Fork { join: None, .. }))
    {
        return Ok(id);
    }
    Err(Mistake::new(
        from.span(),
        format!("no run ends at `{name}`"),
        "name a stage that has no `next`",
    ))
}
