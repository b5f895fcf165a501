//! MQTT triggers and sinks, on Mosquitto and with its own clients.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tactus_testbed::Mosquitto;

use crate::harness::{Node, eventually, repository, run};
use crate::support::{Background, dead_letters, python_node, record, seen, up_with_python};

fn table(name: &str, broker: &Mosquitto, topic: &str) -> String {
    format!("[[{name}]]\nkind = 'mqtt'\nurl = 'mqtt://{}'\ntopic = '{topic}'\n", broker.address)
}

fn publish(broker: &Mosquitto, topic: &str, text: &str) {
    run(broker.client("mosquitto_pub", topic).args(["-m", text])).ok();
}

/// A session in which the broker keeps a topic's messages, for a later call with a count to read.
fn read(broker: &Mosquitto, topic: &str, count: usize) -> String {
    let end = if count == 0 { vec!["-E".into()] } else { vec!["-C".into(), count.to_string()] };
    run(broker.client("mosquitto_sub", topic).args(["-c", "-i", "reader", "-W", "60"]).args(end))
        .ok()
}

#[test]
fn it_outlives_the_broker_a_deploy_and_its_own_node() {
    let (mut broker, mut node) = (Mosquitto::start(""), python_node(&[]));
    let tables = table("trigger", &broker, "plant/+/t") + &table("sink", &broker, "out");
    read(&broker, "out", 0);
    record(&node, "", "topic trigger content-type header.unit", &tables);
    node.until_logged("listening");
    let properties = [
        "-D",
        "publish",
        "content-type",
        "text/plain",
        "-D",
        "publish",
        "user-property",
        "Unit",
        "mm",
    ];
    run(broker.client("mosquitto_pub", "plant/a/t").args(["-m", "one"]).args(properties)).ok();
    assert_eq!(read(&broker, "out", 1), "ONE\n");
    assert_eq!(seen(&node, 1), ["one plant/a/t mqtt text/plain mm"]);

    broker.stop();
    node.until_logged("trying again");
    broker.restart();
    publish(&broker, "plant/b/t", "two");
    assert!(read(&broker, "out", 1).ends_with("TWO\n"));

    record(&node, "", "", &tables);
    publish(&broker, "plant/b/t", "bad");
    let letter = &dead_letters(&node, 1)[0];
    assert_eq!(letter["error"]["detail"], "ValueError: a bad one");

    assert!(node.stop(Signal::TERM).success());
    publish(&broker, "plant/b/t", "three");
    node.put_state("mended");
    up_with_python(&mut node, &[]);
    eventually("what came meanwhile runs", || node.state("seen").contains("three"));
    node.cli(&["runs", "replay", letter["run"].as_str().unwrap()]).ok();
    assert_eq!(read(&broker, "out", 2), "THREE\nBAD\n");
    assert_eq!(node.state("seen").matches("bad").count(), 1);
}

#[test]
fn a_message_whose_run_was_cut_short_comes_again() {
    let (broker, mut node) = (Mosquitto::start(""), Node::start());
    let script = r#"cat >>"$TACTUS_STATE/seen"; echo >>"$TACTUS_STATE/seen"; until [ -e "$TACTUS_STATE/go" ]; do sleep 0.1; done"#;
    node.deploy("", &[&(crate::harness::shell(script) + &table("trigger", &broker, "t"))]).ok();
    node.until_logged("listening");
    publish(&broker, "t", "once");
    seen(&node, 1);
    node.crash();
    node.put_state("go");
    assert_eq!(seen(&node, 2), ["once", "once"]);
}

#[test]
fn a_burst_keeps_the_order_of_each_key_and_waits_for_a_small_queue() {
    let (broker, node) = (Mosquitto::start("max_queued_messages 0"), python_node(&[]));
    let tables = table("trigger", &broker, "keyed")
        + "key = 'body[0]'\n"
        + &table("trigger", &broker, "batched")
        + "batch = { max = 50, wait = '1s' }";
    record(&node, "queue.depth = 2", "batch.size", &tables);
    eventually("both listen", || node.cli(&["logs", "w"]).ok().matches("listening").count() == 2);
    let burst = |topic, lines: String| {
        run(broker
            .client("mosquitto_pub", topic)
            .arg("-l")
            .stdin(fs::File::open(node.write("lines", lines)).unwrap()))
        .ok()
    };
    burst("keyed", (0..1500).map(|n| format!("[{},{n}]\n", n % 7)).collect());
    let pairs: Vec<[usize; 2]> = seen(&node, 1500)
        .iter()
        .map(|line| serde_json::from_str(line.trim_end_matches(" -")).unwrap())
        .collect();
    for key in 0..7 {
        assert!(
            pairs
                .iter()
                .filter(|pair| pair[0] == key)
                .map(|pair| pair[1])
                .eq((key..1500).step_by(7))
        );
    }
    publish(&broker, "keyed", "no JSON");
    assert!(
        dead_letters(&node, 1)[0]["error"]["detail"]
            .as_str()
            .unwrap()
            .contains("the body is not JSON")
    );

    burst("batched", (0..60).map(|n| format!("{n}\n")).collect::<String>() + "text\n");
    eventually("the last batch closes", || node.state("seen").contains("\"text\"]"));
    let batches = seen(&node, 1502).split_off(1500);
    let sizes =
        batches.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
    assert!(sizes.clone().all(|size| size <= 50) && sizes.sum::<usize>() == 61, "{batches:?}");
}

#[test]
fn a_dead_sink_does_not_hold_up_the_deploy_that_mends_it() {
    let (broker, node, nowhere) =
        (Mosquitto::start(""), python_node(&[]), tactus_testbed::free_ports(1)[0]);
    let sink = format!(
        "[[sink]]\nkind = 'webhook'\nurl = 'http://{nowhere}'\nretry = {{ attempts = 1000, backoff = '1h' }}"
    );
    record(&node, "", "", &(table("trigger", &broker, "old") + &sink));
    node.until_logged("listening");
    ["a", "b", "c"].into_iter().for_each(|text| publish(&broker, "old", text));
    seen(&node, 3);
    record(&node, "", "", &table("trigger", &broker, "new"));
    node.until_logged(&format!("new at mqtt://{}: listening", broker.address));
    dead_letters(&node, 3);
}

#[test]
fn an_output_that_the_broker_cannot_take_takes_no_other_with_it() {
    let (broker, node) = (Mosquitto::start("max_packet_size 1000"), Node::start());
    read(&broker, "out", 0);
    node.deploy(
        "",
        &[&format!(
            "spawn = ['cat']\n{}retry = {{ attempts = 3, backoff = '300ms' }}",
            table("sink", &broker, "out")
        )],
    )
    .ok();
    let large = "x".repeat(2000);
    [&*large, "a", &large, "b"].into_iter().for_each(|text| drop(node.post("", text).bytes()));
    assert_eq!(read(&broker, "out", 2), "a\nb\n");
    dead_letters(&node, 2);
}

#[test]
fn it_logs_in_with_a_secret_over_tls() {
    let node = python_node(&[]);
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=broker -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    run(Command::new("openssl").args(request.split(' ')).current_dir(node.path(""))).ok();
    let port = tactus_testbed::free_ports(1)[0].port();
    let [key, cert, rules] = [
        node.path("key.pem"),
        node.path("ca.pem"),
        node.write("acl", "topic write t\nuser cell\ntopic read t\n"),
    ]
    .map(|path| path.display().to_string());
    let broker = Mosquitto::start(&format!(
        "acl_file {rules}\nlistener {port} 127.0.0.1\ncertfile {cert}\nkeyfile {key}"
    ));
    let trigger = format!(
        "[[trigger]]\nkind = 'mqtt'\nurl = 'mqtts://127.0.0.1:{port}'\ntopic = 't'\nsecret = 'LOGIN'\n"
    );
    node.cli(&["secret", "set", "LOGIN", "cell:word"]).ok();
    record(&node, "", "", &trigger);
    node.until_logged("UnknownIssuer");
    record(&node, "", "", &(trigger + "tls.ca = 'ca.pem'"));
    node.until_logged("listening");
    publish(&broker, "t", "for the cell alone");
    assert_eq!(seen(&node, 1), ["for the cell alone"]);
}

#[test]
fn the_tutorials_check_raises_an_alarm() {
    let (broker, node) = (Mosquitto::start(""), Node::start());
    let example = |name| {
        fs::read_to_string(repository("functions/examples/cell/anomaly").join(name)).unwrap()
    };
    let workflow = example("workflow.toml").replace("127.0.0.1:1883", &broker.address.to_string());
    node.write(
        "workflow.toml",
        workflow.replace("../../../include", repository("functions/include").to_str().unwrap()),
    );
    node.write("check.c", example("check.c"));
    read(&broker, "plant/alarms", 0);
    node.cli(&["deploy", "."]).ok();
    Background::start(node.command(&[crate::harness::TACTUS, "logs", "anomaly", "-f"]))
        .until("listening");
    ["2.3", "loose", "9.4"]
        .into_iter()
        .for_each(|reading| publish(&broker, "plant/pump-2/vibration", reading));
    assert_eq!(read(&broker, "plant/alarms", 1), "plant/pump-2/vibration: 9.4 mm/s is over 7.1\n");
    assert_eq!(dead_letters(&node, 1)[0]["error"]["detail"], "a reading is a number of mm/s");
}
