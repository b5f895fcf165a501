//! What is in `deploy/`, as far as a machine with no init system and no cluster can check it.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Node, TACTUS, repository, run};
use crate::support::{Background, built, script};

#[test]
fn the_debian_package_has_a_sound_unit_and_a_binary_that_runs() {
    let node = Node::stopped();
    let command = |words: &[&str]| run(&mut node.command(words));
    let package = command(&[
        repository("deploy/debian/build.sh").to_str().unwrap(),
        built("").to_str().unwrap(),
        ".",
    ])
    .ok();
    command(&["dpkg-deb", "--extract", package.trim(), "root"]).ok();
    assert!(command(&["root/usr/bin/tactus", "demo", "--once"]).ok().contains("edge →"));
    node.write_workflow("", &["spawn = ['cat']"]);
    node.cli(&["check", ".", "--config", "root/etc/tactus/node.toml"]).ok();
    let unit = fs::read_to_string(node.path("root/lib/systemd/system/tactus.service")).unwrap();
    node.write("tactus.service", unit.replace("/usr/bin/tactus", TACTUS));
    let verdict = command(&[
        "systemd-analyze",
        "verify",
        "--man=no",
        "--recursive-errors=no",
        "./tactus.service",
    ]);
    assert!(
        !verdict.stderr.contains("tactus.service:") && verdict.code == Some(0),
        "{}",
        verdict.stderr
    );
}

#[test]
fn the_manifests_fit_the_schemas_of_kubernetes_and_write_a_sound_node_file() {
    let node = Node::stopped();
    let checker = r#"
import pathlib, sys, kubernetes_validate, yaml
for file in pathlib.Path(sys.argv[1]).glob("*.yaml"):
    for resource in yaml.safe_load_all(file.read_text()):
        kubernetes_validate.validate(resource, "1.36", strict=True)
        if (resource["kind"], resource["metadata"]["name"]) == ("StatefulSet", "tactus"):
            print(resource["spec"]["template"]["spec"]["containers"][0]["command"][2])
"#;
    let start = script(&node, checker, &[repository("deploy/kubernetes").to_str().unwrap()]).ok();
    let start = start.replace("/tmp/", "").replace("exec tactus", ":");
    run(node.command(&["sh", "-ec", &start]).envs([("POD", "tactus-0"), ("ADDRESS", "127.0.0.1")]))
        .ok();
    node.write_workflow("", &["spawn = ['cat']"]);
    node.cli(&["check", ".", "--config", "node.toml"]).ok();
}

#[test]
fn the_testbed_has_three_nodes_and_leaves_none_behind() {
    let (node, network) = (Node::stopped(), tactus_testbed::Network::new());
    // It has fixed ports.
    let host = network.host();
    let mut command = host.command(repository("deploy/testbed.sh"));
    command.arg(node.path("bed")).env("TACTUS", TACTUS);
    let mut testbed = Background::start(command);
    testbed.until("export TACTUS_HOME");
    let cli = |words: &[&str]| {
        host.run(|| {
            run(node.command(&[TACTUS]).args(words).env("TACTUS_HOME", node.path("bed/home-1")))
        })
    };
    assert_eq!(cli(&["nodes"]).ok().matches(" up ").count(), 3);
    node.write_workflow("", &["spawn = ['rev']\non.node = 'node-3'"]);
    cli(&["deploy", "."]).ok();
    assert_eq!(cli(&["invoke", "w", "-d", "abc"]).ok(), "cba");
    let started = crate::harness::descendants(testbed.daemon.child.id());
    testbed.daemon.signal(Signal::TERM);
    testbed.daemon.child.wait().unwrap();
    crate::harness::eventually("all are gone", || {
        !started.iter().any(|&(pid, _)| crate::harness::is_alive(pid))
    });
}
