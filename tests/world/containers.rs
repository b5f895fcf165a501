//! Stages in a container that Podman runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::harness::{Node, REPORT, eventually, host_allows_realtime, repository, run, shell};

/// A container of busybox alone, in a store of its own.
struct Podman([String; 2]);

impl Podman {
    fn command(&self) -> Command {
        let mut command = Command::new("env");
        command.args(&self.0).arg("podman");
        command
    }

    fn run(&self, words: &str) {
        run(self.command().args(words.split(' '))).ok();
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        run(self.command().args(["rm", "--force", "--time=0", "box"]));
    }
}

#[test]
fn a_stage_runs_in_a_granted_container_and_keeps_its_limits() {
    assert!(rustix::process::geteuid().is_root(), "entering a container takes root");
    let (mut node, store) = (Node::stopped(), tempfile::tempdir().unwrap());
    let (at, tool) = (
        |name| store.path().join(name),
        |name| run(Command::new("which").arg(name)).ok().trim().to_owned(),
    );
    let engine = format!(
        "[engine]\nconmon_path = [{:?}]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nlock_type = 'file'\ntmp_dir = {:?}\n[engine.runtimes]\nrunc = [{:?}]\n",
        tool("conmon"),
        at("tmp"),
        tool("runc")
    );
    let files = [
        node.write(
            "containers.conf",
            format!(
                "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n{engine}"
            ),
        ),
        node.write(
            "storage.conf",
            format!(
                "[storage]\ndriver = 'vfs'\ngraphroot = {:?}\nrunroot = {:?}",
                at("graph"),
                at("run")
            ),
        ),
    ];
    fs::create_dir_all(at("root/tools")).unwrap();
    fs::copy(repository(".tools/guest/bin/busybox"), at("root/tools/busybox")).unwrap();
    for name in ["sh", "cat", "cut", "sleep", "hostname"] {
        symlink("busybox", at("root/tools").join(name)).unwrap();
    }
    fs::write(at("root/mark"), "inside").unwrap();
    node.write("node.toml", "[grant.w]\ncontainers = ['box', 'absent']");
    let variables = [("CONTAINERS_CONF", &files[0]), ("CONTAINERS_STORAGE_CONF", &files[1])]
        .map(|(key, path)| format!("{key}={}", path.display()));
    let podman = Podman(variables);
    let up =
        |node: &mut Node| node.up(&["env", &podman.0[0], &podman.0[1]], &["--config", "node.toml"]);
    up(&mut node);
    podman.run(&format!("run --detach --name box --hostname boxed --network none --env PATH=/tools --env OWN=its --rootfs {} sleep 300", at("root").display()));

    let inside = |stage: &str| format!("{stage}\ncontainer = 'box'");
    node.write("note", "uploaded");
    let script = "cat - /mark note; echo $OWN $(hostname); echo kept >$TACTUS_STATE/file; echo a=b >$TACTUS_SET; ! test -e /usr";
    node.deploy("", &[&inside(&(shell(script) + "files = ['note']"))]).ok();
    assert_eq!(node.post("", "body ").text(), "body insideuploadedits boxed\n");
    assert_eq!(node.state("file"), "kept\n");

    podman.run("restart --time=0 box");
    node.call("").problem(502, "the worker exited");
    assert!(node.call("").text().starts_with("inside"));

    node.stop(rustix::process::Signal::TERM);
    podman.run("stop --time=0 box");
    up(&mut node);
    node.call("").problem(503, "not running");
    podman.run("start box");
    eventually("the node finds it again", || node.call("").status == 200);

    node.deploy("qos = 'strict'", &[&inside(REPORT)]).ok();
    assert_eq!(node.call("").text(), if host_allows_realtime() { "0 40 1\n" } else { "0 0 0\n" });
    node.deploy("timeout = '1s'", &[&inside(&shell("(sleep 777 &); sleep 777"))]).ok();
    node.call("").problem(504, "timeout");
    eventually("its processes end", || node.processes("sleep 777").is_empty());
    node.deploy(
        "",
        &[&inside(&(shell("for n in 1 2 3 4 5 6; do sleep 777 & done; wait") + "processes = 3"))],
    )
    .ok();
    node.call("").problem(502, "limit of 3 processes");

    node.deploy("", &["spawn = ['cat']\ncontainer = 'other'"])
        .fails_with(&["`containers` under [grant.w]"]);
    node.deploy("", &["spawn = ['cat']\ncontainer = 'absent'"]).fails_with(&["no such container"]);
    node.deploy("", &[&inside("spawn = ['python3']")]).fails_with(&["cannot run `python3`"]);
}
