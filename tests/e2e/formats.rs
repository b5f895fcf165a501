//! State folders that earlier formats wrote. `tests/formats/write.sh` says what is in them.

use std::fs;
use std::process::Command;

use crate::harness::{Node, repository, run, send};

#[test]
fn a_state_folder_of_format_1_opens_whole() {
    let mut node = Node::stopped();
    fs::create_dir(node.home("")).unwrap();
    run(Command::new("tar")
        .arg("-xzf")
        .arg(repository("tests/formats/1.tar.gz"))
        .arg("-C")
        .arg(node.home("")))
    .ok();
    let ids = fs::read_to_string(node.home("state/w/ids")).unwrap();
    let [succeeded, dropped, failed, begun, queued, claimed] = ids.lines().collect::<Vec<_>>()[..]
    else {
        panic!("{ids}")
    };
    node.put_state("go");
    node.up(&[], &[]);

    let output = node.output(succeeded);
    assert_eq!(output.header("content-type"), ["text/plain"]);
    assert_eq!((output.text(), &node.record(succeeded)["version"]), ("v1 done".into(), &1.into()));
    assert_eq!(node.offer("", &[("idempotency-key", "first")], "").run(), succeeded);
    assert_eq!(node.output(dropped).status, 204);
    assert_eq!(node.output(failed).problem(502, "status 3")["stage"], "s");
    assert_eq!(node.cli(&["runs", "input", failed]).ok(), "fail");
    assert_eq!(
        [begun, queued].map(|run| node.output(run).text()[2..].to_owned()),
        [" hold", " next"]
    );
    node.output(claimed).problem(503, "at-most-once");
    assert_eq!(node.stored(), [0, 4, 2]);

    let canary = &node.describe()["canary"];
    assert_eq!([&canary["version"], &canary["percent"]], [3, 25]);
    node.cli(&["promote", "w"]).ok();
    for version in ["v3 ", "v2 ", "v1 "] {
        assert_eq!(send("POST", &node.url(""), &[], "").text(), version);
        node.cli(&["rollback", "w"]);
    }
}
