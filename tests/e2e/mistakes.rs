//! Workflow files as people write them, right and wrong.

use crate::harness::Node;

const STAGE: &str = "[[stage]]\nname = \"a\"\n";

#[test]
fn each_mistake_gets_its_line_its_cause_and_a_remedy() {
    let node = Node::stopped();
    node.write("build/decode.so", "");
    node.write("report.py", "");
    node.write("venv/pyvenv.cfg", "");
    node.write("venv/bin/python", "");
    let top = |keys: &str| format!("name = \"w\"\n{keys}\n{STAGE}spawn = [\"cat\"]\n");
    let stage = |keys: &str| format!("name = \"w\"\n{STAGE}{keys}\n");
    let mut shown = String::new();
    for source in [
        String::new(),
        "name = \"w\"\n".into(),
        "name = w\n".into(),
        "name = \"my flow\"\n[[stage]]\nname = \"a\"\nspawn = [\"cat\"]\n".into(),
        "name = \"w\"\n[stage]\nname = \"a\"\n".into(),
        "name = \"w\"\n[[stages]]\nname = \"a\"\n".into(),
        "name = \"w\"\n[[stage]]\nspawn = [\"cat\"]\n".into(),
        top("timout = \"2s\""),
        top("colour = \"red\""),
        top("name = \"again\""),
        top("qos = \"best_effort\""),
        top("rate = \"500\""),
        top("queue = { order = \"random\" }"),
        top("max_body = \"2MB\"\nqueue = { bytes = \"1MB\" }"),
        top("require = [\"real-time\"]"),
        top("singleton = true\nwarm = 0"),
        top("timeout = 30"),
        top("timeout = \"0s\""),
        top("max_body = \"16 megs\""),
        top("max_body = \"3GiB\""),
        top("warm = 4\nconcurrency = 2"),
        stage(""),
        stage("spawn = \"python3 report.py\""),
        stage("spawn = [\"venv/bin/python\", \"report.py\"]"),
        stage("spawn = []"),
        stage("spawn = [\"python3\", \"-u\", \"reprot.py\"]"),
        stage("spawn = [\"cat\"]\nwasm = \"a.wasm\""),
        stage("spawn = [\"cat\"]\nqos = \"strict\""),
        stage("spawn = [\"cat\"]\nmax_body = \"1MiB\""),
        stage("spawn = [\"cat\"]\nisolate = \"yes\""),
        stage("spawn = [\"cat\"]\nenv = { LEVEL = 3 }"),
        stage("spawn = [\"cat\"]\nenv = { TACTUS_RUN = \"1\" }"),
        stage("spawn = [\"cat\"]\nfiles = [\"templates/\"]"),
        stage(&format!("spawn = [\"cat\"]\n{STAGE}spawn = [\"cat\"]")),
        stage("dlf = \"build/decoder.so\""),
        stage("dlf = 'build\\decode.so'"),
        stage("dlf = { arm64 = \"build/decode.so\" }"),
    ] {
        node.write("workflow.toml", source);
        let check = node.cli(&["check", "workflow.toml"]);
        shown += &format!("{}\n", check.stderr);
        check.fails_with(&[]);
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn so_does_each_mistake_in_a_graph() {
    let node = Node::stopped();
    let mut shown = String::new();
    for keys in [
        "next = 'stoer'",
        "next = 'end'",
        "catch = 'a'",
        "catch = 'drop'",
        "next = ['store']",
        "next = []",
        "next = 3",
        "next = [{ to = 'store' }, { to = 'end' }]",
        "next = [{ wen = 'true', to = 'store' }]",
        "next = [{ when = 'true' }]",
        "next = [{ when = 'output.score >', to = 'store' }]",
        "next = [{ when = 'output.score = 1', to = 'store' }]",
        "next = [{ when = 'outptu.score > 1', to = 'store' }]",
        "next = [{ when = 'attributes.method == POST', to = 'store' }]",
        "next = [{ when = 'len(output) > 1', to = 'store' }]",
        "next = { all = [], join = 'store' }",
        "next = { all = ['store', 'store'] }",
        "next = { all = ['store'], join = 'merge' }",
        "next = { to = 'store', join = 'store' }",
        "retry = 3",
        "retry = { attempts = 0 }",
        "retry = { backoff = '2s', max_backoff = '1s' }",
        "next = 'store'\n[[stage]]\nname = 'end'\nspawn = ['cat']",
    ] {
        let store = "[[stage]]\nname = 'store'\nspawn = ['cat']";
        node.write(
            "workflow.toml",
            format!("name = 'w'\n{STAGE}spawn = ['cat']\n{keys}\n{store}\n"),
        );
        let check = node.cli(&["check", "workflow.toml"]);
        shown += &format!("{}\n", check.stderr);
        check.fails_with(&[]);
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn so_does_each_mistake_in_a_node_file() {
    let node = Node::stopped();
    let mut shown = String::new();
    for keys in [
        "",
        "polcy = \"rr\"",
        "policy = \"round-robin\"",
        "policy = \"rr\"",
        "policy = \"fifo\"\npriority = 99",
        "policy = \"idle\"\npriority = 5",
        "policy = \"deadline\"\nruntime = \"2ms\"",
        "policy = \"deadline\"\nruntime = \"2ms\"\nperiod = \"1ms\"",
        "policy = \"deadline\"\ncpus = [0]",
        "policy = \"batch\"\ncpus = []",
        "policy = \"batch\"\nlisten = \"8082\"",
    ] {
        node.write("node.toml", format!("[class.control]\n{keys}\n"));
        let up = node.cli(&["up", "--config", "node.toml"]);
        shown += &format!("{}\n", up.stderr);
        up.fails_with(&[]);
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let node = Node::start();
    node.write("mon dossier/écho.sh", "cat");
    let source = "\u{feff}name = 'w'\ntimeout = '1.5 min'\nmax_body = '16 MB'\n\
                  [[stage]]\nname = 'a'\nspawn = ['sh', 'mon dossier/écho.sh']";
    node.write("workflow.toml", source.replace('\n', "\r\n"));
    assert_eq!(node.cli(&["check", "."]).ok(), "w is sound: best-effort, 1 stage in 1 segment\n");
    let deployed = node.cli(&["deploy", ".", "--json"]).json();
    assert_eq!([&deployed["timeout_us"], &deployed["max_body"]], [90_000_000, 16_000_000]);
    assert_eq!(node.post("", "same").text(), "same");
}

#[test]
fn a_file_that_is_no_workflow_is_refused() {
    let node = Node::stopped();
    node.cli(&["check", "."]).fails_with(&["cannot read ./workflow.toml"]);
    node.cli(&["check", "/dev/zero"]).fails_with(&["larger than 1.0 MiB"]);
    node.write("workflow.toml", b"\xff\xfen\0a\0");
    node.cli(&["check", "."]).fails_with(&["UTF-8"]);
}
