//! Nodes with and without the rights that the sandbox can use.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::harness::{Node, repository, run};

const NOBODY: u32 = 65534;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Host {
    Root,
    /// Root that may mount nothing, as under Docker.
    Container,
    User,
    /// A user who may make no namespace, as on Ubuntu.
    Restricted,
}

/// Runs `test` with a node for each, which has not started yet. Only root can try them all.
pub fn everywhere(test: impl Fn(Site) + Sync) {
    let is_root = rustix::process::geteuid().is_root();
    assert!(is_root || std::env::var_os("CI").is_none(), "CI must run as root");
    let hosts = [Host::User, Host::Restricted, Host::Root, Host::Container];
    let is_of = |modules: &[&str]| {
        modules.iter().any(|it| thread::current().name().unwrap().starts_with(it))
    };
    let hosts = match (is_root, std::env::var_os("EMULATED")) {
        (false, _) => &hosts[..2],
        // Emulation is slow. These two have the least of the sandbox and the most, which only some tests can tell apart.
        (true, Some(_)) if is_of(&["confinement::", "limits::"]) => &hosts[1..3],
        (true, Some(_)) => &hosts[1..2],
        (true, None) => &hosts[..],
    };
    thread::scope(|scope| {
        for &host in hosts {
            let name = format!("{} as {host:?}", thread::current().name().unwrap());
            let test = &test;
            thread::Builder::new()
                .name(name)
                .spawn_scoped(scope, move || test(Site { host, node: Node::stopped() }))
                .unwrap();
        }
    });
}

pub struct Site {
    pub host: Host,
    pub node: Node,
}

impl Site {
    /// A path in the home of the node's user.
    pub fn personal(&self, name: &str) -> PathBuf {
        self.node.path("").with_file_name("operator").join(name)
    }

    /// Starts the node. All the test's files so far are then its user's, and closed to others.
    pub fn up(mut self, node_file: &str) -> Node {
        self.node.write("node.toml", node_file);
        fs::create_dir_all(self.personal("")).unwrap();
        let mut wrapper: Vec<String> =
            ["env", &format!("HOME={}", self.personal("").display()), "PATH=/usr/bin:/bin"]
                .map(String::from)
                .into();
        // The binary may be where that user cannot go. This also leaves the node a stray descriptor.
        let mut script = String::from(r#"exec 9<"$1"; shift; exec "#);
        if matches!(self.host, Host::User | Host::Restricted)
            && rustix::process::geteuid().is_root()
        {
            let top = self.node.path("").parent().unwrap().to_owned();
            run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(&top)).ok();

            script += &format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups ");
        }
        script += match self.host {
            Host::Container => "setpriv --bounding-set=-sys_admin,-dac_read_search,-sys_ptrace ",
            // The limit is that of the new namespace, and not the machine's.
            Host::Restricted => {
                r#"unshare --map-current-user --keep-caps sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --ambient-caps=-all --inh-caps=-all "$@"' sh "#
            }
            Host::Root | Host::User => "",
        };
        script += r#"/proc/self/fd/9 "$@""#;
        wrapper.extend(["sh".into(), "-c".into(), script, "sh".into()]);
        fs::set_permissions(
            self.node.path("").parent().unwrap(),
            fs::Permissions::from_mode(0o700),
        )
        .unwrap();
        self.node.up(
            &wrapper.iter().map(String::as_str).collect::<Vec<_>>(),
            &["--config", "node.toml"],
        );
        self.node
    }
}

/// Has the workflow `w` evaluate some Python. Each gives its value, or the name of its error.
pub fn attempt(node: &Node, expressions: &[impl AsRef<str>]) -> Vec<Value> {
    let sent = json!(expressions.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    serde_json::from_str(&node.post("", sent.to_string()).text()).unwrap()
}

/// Each must fail with an error of the operating system's.
#[track_caller]
pub fn refused(node: &Node, expressions: &[impl AsRef<str>]) {
    for (expression, outcome) in expressions.iter().zip(attempt(node, expressions)) {
        assert!(outcome["errno"].is_string(), "{} gave {outcome}", expression.as_ref());
    }
}

/// Deploys `tests/functions/tries.py` as `w`, with these keys in its stage.
pub fn deploy_tries(node: &Node, keys: &str) {
    node.write("tries.py", fs::read(repository("tests/functions/tries.py")).unwrap());
    node.deploy("timeout = '5m'", &[&format!("spawn = ['python3', 'tries.py']\n{keys}")]).ok();
}
