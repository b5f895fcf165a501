//! Gates and their clock, judged by tcpdump and ptp4l.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;

use serde_json::json;
use tactus_testbed::{Daemon, Host, Network, channel};

use crate::channels::{deploy, go_and_return, troubles};
use crate::harness::{Cluster, Kind, Node, eventually, noise, probe, run, send};

/// Strict has the first 40% of a cycle that begins a quarter of the way in, and best effort the rest.
fn gates(cycle_ms: u64) -> String {
    let part = |percent: u64| format!("'{}us'", cycle_ms * 10 * percent);
    format!(
        "gates = {{ cycle = {}, base = {}, guard = {}, mbps = 100, windows = \
         [{{ class = 'strict', length = {} }}, {{ class = 'best-effort', length = {} }}] }}\n",
        part(100),
        part(25),
        part(10),
        part(40),
        part(60),
    )
}

/// Checks when `n1` gets each class's packets from `n0`, while best effort sends all that it can.
fn each_class_keeps_to_its_window(cluster: &Cluster, cycle_ms: u64, calls: usize) {
    let mut tcpdump = cluster.hosts[1].command("tcpdump");
    let filter = format!("udp and src host {}", cluster.hosts[0].address());
    tcpdump.args([
        "-Z",
        "root",
        "-i",
        "eth0",
        "-s",
        "96",
        "-B",
        "8192",
        "-ttnql",
        "--immediate-mode",
        &filter,
    ]);
    tcpdump.stdout(Stdio::piped());
    let mut tcpdump = Daemon::spawn(tcpdump);
    let output = BufReader::new(tcpdump.child.stdout.take().unwrap());
    let capture = thread::spawn(move || output.lines().map(Result::unwrap).collect::<Vec<_>>());

    cluster.on(0, |node| {
        deploy(node, "qos = 'strict'\nchannel.time_sensitive = true\nrequire = ['channel']").ok();
        let flood =
            node.deploy_as("flood", "", &format!("{}\non = {{ node = 'n1' }}", probe(Kind::Dlf)));
        let body = noise(256 << 10);
        eventually("both answer", || {
            node.call("").status == 200 && send("POST", &flood, &[], ()).status == 200
        });
        thread::scope(|scope| {
            let strict = scope.spawn(|| (0..calls).for_each(|_| go_and_return(node, 3000)));
            while !strict.is_finished() {
                assert!(send("POST", &flood, &[], &body).bytes() == body);
            }
        });
    });
    drop(tcpdump);

    let lines = capture.join().unwrap();
    for (port, window, least) in [(".7401:", 0.0..0.4, calls), (".7400:", 0.4..1.0, 4 * calls)] {
        let phase = |line: &String| {
            let fraction: f64 =
                format!("0.{}", line.split(['.', ' ']).nth(1).unwrap()).parse().unwrap();
            (fraction * 1000.0 / cycle_ms as f64 + 0.75).fract()
        };
        let phases = Vec::from_iter(lines.iter().filter(|line| line.contains(port)).map(phase));
        let strays = Vec::from_iter(phases.iter().filter(|phase| !window.contains(*phase)));
        let (all, outside) = (phases.len(), strays.len());
        println!(
            "port {port} {outside} of {all} packets came outside {window:?} of the cycle: {strays:.3?}"
        );
        // The machine can stop a thread, or the whole guest, between the gate and the capture. With no gates, 40% or more would be outside.
        assert!(all >= least && outside * 10 <= all, "port {port} {outside} of {all} outside");
    }
}

#[test]
fn our_shaper_keeps_each_class_to_its_window() {
    let mut cluster = Cluster::apart(1, &[]);
    (0..2).for_each(|_| _ = cluster.add_with(|host| channel("tsn", host, 7400) + &gates(20)));
    cluster.network().split_batches();
    each_class_keeps_to_its_window(&cluster, 20, 100);
}

#[test]
fn a_workflow_gets_through_the_windows_that_were_planned_for_it() {
    let (mut cluster, keys) =
        (Cluster::apart(1, &[]), "qos = 'strict'\nrate = '1000/s'\nmax_body = '1kB'");
    let planner = Node::stopped();
    planner.write_workflow(keys, &["dlf = 'f.so'\non.node = 'n1'"]);
    let gates = planner.cli(&["tsn", "plan", "."]).ok();
    (0..2).for_each(|_| _ = cluster.add_with(|host| channel("tsn", host, 7400) + &gates));
    cluster.on(0, |node| {
        deploy(node, keys).ok();
        eventually("it answers", || node.call("").status == 200);
        (0..200).for_each(|_| go_and_return(node, 1000));
    });
}

fn tool(host: &Host, line: &str) -> String {
    run(host.command("sh").args(["-c", line])).ok()
}

#[test]
#[ignore = "NOT RUN HERE: it needs the guest kernel, where tests/guest/channels.sh runs it"]
fn taprio_keeps_each_class_to_its_window_and_missed_launches_are_told() {
    let mut cluster = Cluster::apart(1, &[]);
    for index in 0..2 {
        cluster.enrol_with(Node::stopped(), |host| channel("tsn", host, 7400) + &gates(100));
        cluster.hosts[index].widen();
        cluster.on(index, |node| node.cli(&["tsn", "apply", "--config", "node.toml"]).ok());
        cluster.up(index);
    }
    each_class_keeps_to_its_window(&cluster, 100, 30);

    // A queue that lets nothing out in time.
    tool(&cluster.hosts[0], "tc qdisc delete dev eth0 parent 7ac7:2");
    tool(
        &cluster.hosts[0],
        "tc qdisc replace dev eth0 parent 7ac7:2 etf clockid CLOCK_TAI delta 0",
    );
    let commands = cluster[0].cli(&["tsn", "apply", "--dry-run", "--config", "node.toml"]).ok();
    tool(&cluster.hosts[0], commands.lines().last().unwrap());
    let missed = json!(["tsn: the kernel has dropped packets that missed their window"]);
    cluster.on(0, |node| eventually("it is told", || troubles(node) == missed));
}

#[test]
#[ignore = "NOT RUN HERE: it needs the guest kernel, where tests/guest/channels.sh runs it"]
fn taprio_is_applied_and_undone_with_vlan_priorities_and_coalescing() {
    let (network, node) = (Network::new(), Node::stopped());
    let host = network.host();
    host.widen();
    tool(&host, "ip link add link eth0 name eth0.5 type vlan id 5");
    let configure = |cycle_ms| {
        let own = channel("tsn", host.address(), 7400) + "vlan = 'eth0.5'\n" + &gates(cycle_ms);
        node.write(
            "node.toml",
            format!("name = 'n'\ncluster = {{ nats = ['none'], key_file = 'key' }}\n{own}"),
        );
    };
    let cli = |line: &str| {
        host.run(|| node.cli(&Vec::from_iter(line.split(' ').chain(["--config", "node.toml"]))))
    };
    let state = || {
        tool(
            &host,
            "tc qdisc show dev eth0; ip -d link show eth0.5 | grep -o 'egress-qos-map.*' || true",
        )
    };
    let before = state();

    configure(10);
    assert!(cli("tsn apply").ok().contains("interrupt coalescing is as it was"));
    assert!(["taprio", "etf", "9:6"].iter().all(|word| state().contains(word)), "{}", state());
    assert!(cli("doctor").stdout.contains("tsn gates: the kernel's, on eth0"));
    configure(20);
    assert!(cli("doctor").stdout.contains("problem  tsn gates: eth0 has other ones"));
    cli("tsn apply").ok();
    cli("tsn apply --undo").ok();
    assert_eq!(state(), before);

    tool(&host, "tc qdisc add dev eth0 root handle 1: pfifo");
    cli("tsn apply").fails_with(&["someone else"]);
    assert!(cli("tsn apply --undo").ok().contains("had no gates") && state().contains("pfifo"));

    // The guest's emulated card has coalescing, and too few queues for the gates.
    let usecs = || run(Command::new("sh").args(["-c", "ethtool -c eth0 | grep ^rx-usecs:"])).ok();
    let old = usecs();
    assert_eq!(tactus_tsn::coalescing::turn_off("eth0").unwrap().len(), 1);
    assert!(usecs().ends_with(" 0\n") && usecs() != old);
    tactus_tsn::coalescing::restore("eth0").unwrap();
    assert_eq!(usecs(), old);
}

#[test]
fn the_clock_is_read_from_ptp4l_and_lost_sync_is_told() {
    let mut cluster = Cluster::apart(1, &[]);
    let sockets = tempfile::tempdir().unwrap();
    for (name, grandmaster) in [("follower", false), ("leader", true)] {
        let ptp = format!(
            "ptp = {{ socket = {:?}, grandmaster = {grandmaster} }}\n",
            sockets.path().join(name)
        );
        cluster.add_with(|host| {
            channel("tsn", host, 7400).replace("eth0", "ptp0") + &ptp + &gates(100)
        });
    }
    // gPTP crosses no bridge.
    cluster.hosts[0].cable("ptp0", &cluster.hosts[1]);
    let ptp4l = |index: usize| {
        let node = &cluster[index];
        let file = node.write(
            "gptp.cfg",
            node.cli(&["tsn", "ptp", "--software", "--config", "node.toml"]).ok(),
        );
        // The namespaces share the machine's clock, so it is told not to steer that, and has no right to.
        let mut command = cluster.hosts[index].command("setpriv");
        command
            .args([
                "--bounding-set=-sys_time",
                "--inh-caps=-sys_time",
                "ptp4l",
                "--free_running=1",
                "-q",
                "-f",
            ])
            .arg(file);
        Daemon::spawn(command)
    };
    let clock = |index: usize| {
        let doctor =
            cluster.on(index, |node| node.cli(&["doctor", "--config", "node.toml"])).stdout;
        doctor.lines().find(|line| line.contains("tsn clock")).unwrap().to_owned()
    };
    let until_told = |words: &str| {
        cluster.on(0, |node| eventually(words, || troubles(node).to_string().contains(words)));
    };
    until_told("tsn: lost sync: ptp4l does not answer");
    let (_follower, leader) = (ptp4l(0), ptp4l(1));
    until_told("[]");
    let identity = clock(1).rsplit(' ').next().unwrap().to_owned();
    assert!(
        clock(1).contains("this host is the grandmaster") && identity.contains(".fffe."),
        "{}",
        clock(1)
    );
    eventually("it names the grandmaster", || {
        clock(0).ends_with(&format!("ns from the grandmaster {identity}"))
    });
    drop(leader);
    until_told("tsn: lost sync: ptp4l hears no grandmaster");
}

#[test]
fn a_plan_goes_into_a_node_file_as_it_is_printed() {
    let node = Node::stopped();
    let stages = ["a", "b"].map(|name| format!("dlf = 'f.so'\non.node = '{name}'"));
    node.write_workflow(
        "qos = 'strict'\nrate = '1000/s'\nmax_body = '1kB'",
        &[&stages[0], &stages[1]],
    );
    let plan = node.cli(&["tsn", "plan", "."]).ok();
    assert!(
        plan.contains(r#"# base = "291us"  on { node = "a" }"#) && plan.contains("# w  1673us"),
        "{plan}"
    );

    let own = channel("tsn", [10, 0, 0, 1].into(), 7400);
    node.write(
        "node.toml",
        format!("name = 'n'\ncluster = {{ nats = ['none'], key_file = 'key' }}\n{own}{plan}"),
    );
    let commands = node.cli(&["tsn", "apply", "--dry-run", "--config", "node.toml"]).ok();
    assert!(
        commands.contains("sched-entry S 02 66000 sched-entry S 00 25000 sched-entry S 01 859000"),
        "{commands}"
    );
    node.cli(&["tsn", "plan", ".", "--mbps", "10"]).fails_with(&["`w` cannot fit"]);
}
