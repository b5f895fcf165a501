//! NATS, Redis and Kafka as triggers and sinks, with other programs at both ends.

use std::time::Duration;

use futures_util::StreamExt;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};
use redis::streams::StreamRangeReply;
use rustix::process::Signal;
use tactus_testbed::{Kafka, Nats, Redis, wait_for};

use crate::harness::{Node, eventually};
use crate::support::{dead_letters, python_node, record, seen, up_with_python};

fn both(kind: &str, url: &str, [from, to]: [&str; 2], keys: &str) -> String {
    let table = |name, topic| {
        format!("[[{name}]]\nkind = '{kind}'\nurl = '{url}'\ntopic = '{topic}'\n{keys}\n")
    };
    table("trigger", from) + &table("sink", to)
}

/// One that fails is a dead letter, and one that comes while the node is down runs afterwards. Neither runs twice.
fn nothing_is_lost(node: &mut Node, publish: impl Fn(&str)) {
    let before = seen(node, 1).len();
    publish("bad");
    dead_letters(node, 1);
    assert!(node.stop(Signal::TERM).success());
    publish("later");
    up_with_python(node, &[]);
    assert!(seen(node, before + 1)[before].starts_with("later"));
    assert_eq!(node.stored(), [0, 0, 1]);
}

#[test]
fn nats() {
    let (mut server, mut node) = (Nats::start(1), python_node(&[]));
    let (runtime, url) = (
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        server.urls().remove(0),
    );
    record(&node, "", "topic header.unit", &both("nats", &url, ["in.*", "out"], ""));
    node.until_logged("listening");
    let output = runtime.block_on(async {
        let client = async_nats::connect(&url).await.unwrap();
        let (mut outputs, mut headers) =
            (client.subscribe("out").await.unwrap(), async_nats::HeaderMap::new());
        headers.insert("Unit", "mm");
        client.publish_with_headers("in.a", headers, "one".into()).await.unwrap();
        tokio::time::timeout(Duration::from_secs(60), outputs.next()).await.unwrap().unwrap()
    });
    assert_eq!((&*output.payload, seen(&node, 1)), (&b"ONE"[..], vec!["one in.a mm".into()]));

    server.ask("STREAM.CREATE.PLANT", r#"{"name": "PLANT", "subjects": ["kept.>"]}"#);
    record(&node, "", "", &both("nats", &url, ["kept.in", "kept.out"], "stream = 'PLANT'"));
    let publish = |text: &str| {
        runtime.block_on(async {
            let stream = async_nats::jetstream::new(async_nats::connect(&url).await.unwrap());
            stream.publish("kept.in", text.to_owned().into()).await.unwrap().await.unwrap();
        });
    };
    nothing_is_lost(&mut node, publish);
    let is_last = |server: &Nats, base64| {
        server.ask("STREAM.MSG.GET.PLANT", r#"{"last_by_subj": "kept.out"}"#).contains(base64)
    };
    eventually("the output is stored", || is_last(&server, "TEFURVI="));
    server.restart(0);
    server.wait();
    publish("abc");
    eventually("it has come back", || is_last(&server, "QUJD"));
}

#[test]
fn redis() {
    let (mut server, mut node) = (Redis::start(), python_node(&[]));
    let client = redis::Client::open(server.url()).unwrap();
    let add = |fields: &[&str]| {
        redis::cmd("XADD")
            .arg(("plant:in", "*", fields))
            .exec(&mut client.get_connection().unwrap())
            .unwrap();
    };
    let entries = |stream: &str| {
        redis::cmd("XRANGE")
            .arg((stream, "-", "+"))
            .query::<StreamRangeReply>(&mut client.get_connection().unwrap())
            .unwrap()
            .ids
    };
    add(&["unit", "mm", "n", "007"]);
    record(&node, "", "topic", &both("redis", &server.url(), ["plant:in", "plant:out"], ""));
    assert_eq!(seen(&node, 1), [r#"{"n":"007","unit":"mm"} plant:in"#]);
    nothing_is_lost(&mut node, |text| add(&["event", text]));
    eventually("the outputs are stored", || entries("plant:out").len() == 2);
    server.restart();
    add(&["event", "back"]);
    eventually("it has come back", || {
        entries("plant:out").last().unwrap().get::<String>("event").unwrap() == "BACK"
    });
    assert_eq!(entries("plant:in").len(), 4, "a stream of others is never trimmed");
}

#[test]
fn kafka() {
    let (server, mut node) = (Kafka::start(), python_node(&[]));
    let mut config = ClientConfig::new();
    let producer: BaseProducer = config.set("bootstrap.servers", server.url()).create().unwrap();
    let publish = |text: &str| {
        let headers = OwnedHeaders::new().insert(Header { key: "Unit", value: Some("mm") });
        producer.send(BaseRecord::to("in").key("pump").payload(text).headers(headers)).unwrap();
        producer.flush(Duration::from_secs(60)).unwrap();
    };
    record(&node, "", "key header.unit id", &both("kafka", &server.url(), ["in", "out"], ""));
    publish("one");
    assert_eq!(seen(&node, 1), ["one pump mm 0-0"]);
    nothing_is_lost(&mut node, publish);
    let consumer: BaseConsumer =
        config.set("group.id", "reader").set("auto.offset.reset", "earliest").create().unwrap();
    consumer.subscribe(&["out"]).unwrap();
    let next = || {
        wait_for("an output", || {
            Some(consumer.poll(Duration::from_millis(100))?.ok()?.payload()?.to_vec())
        })
    };
    assert_eq!([next(), next()], [&b"ONE"[..], b"LATER"]);
}
