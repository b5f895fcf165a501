//! What a function can reach, and what it cannot.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::ErrorKind::WouldBlock;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::{Kind, compile, probe, repository, run};
use crate::hosts::{Host, attempt, deploy_tries, everywhere, refused};

#[test]
fn a_function_reaches_its_own_files_and_no_others() {
    everywhere(|site| {
        let diary = site.personal("diary");
        fs::create_dir_all(diary.parent().unwrap()).unwrap();
        fs::write(&diary, "dear diary").unwrap();
        let node = site.up("");
        node.cli(&["secret", "set", "KEY", "private"]).ok();
        node.write("plans", "theirs");
        node.deploy_as("other", "warm = 1", &format!("{}\nfiles = ['plans']", probe(Kind::Dlf)));
        node.cli(&["invoke", "other/state?theirs", "-d", ""]).ok();
        let theirs = node.workers()[0];
        deploy_tries(&node, "");

        let own = attempt(
            &node,
            &[
                "len(open('tries.py').read()) > 0 and len(open('/usr/bin/env', 'rb').read()) > 0",
                "open(os.environ['TMPDIR'] + '/a', 'w').write('abc')",
                "open(os.environ['TACTUS_STATE'] + '/a', 'w').write('abc')",
                "os.chmod(os.environ['TACTUS_STATE'] + '/a', 0o751)",
            ],
        );
        assert_eq!(json!(own), json!([true, 3, 3, null]));
        assert_eq!(fs::metadata(node.home("state/w/a")).unwrap().mode() & 0o777, 0o751);

        let unpacked = fs::read_dir(node.home("run")).unwrap().flatten();
        let mut plans = unpacked.map(|version| version.path().join("files/plans"));
        let plans = plans.find(|path| path.exists()).unwrap();
        let private =
            ["token", "catalogue.redb", "runs/runs.redb", "secrets/KEY", "state/other/notes"];
        let private: Vec<_> = private
            .map(|name| node.home(name))
            .into_iter()
            .chain([diary, plans, node.path("node.toml")])
            .collect();
        let state = || {
            private
                .iter()
                .map(|path| (fs::metadata(path).unwrap().mode(), fs::read(path).unwrap()))
                .collect::<Vec<_>>()
        };
        let before = state();
        let mut tried = Vec::new();
        for path in private.iter().map(|path| json!(path).to_string()).chain(["'tries.py'".into()])
        {
            tried.extend([
                format!("open({path}, 'a')"),
                format!("os.open({path}, os.O_RDONLY | os.O_TRUNC)"),
                format!("os.truncate({path}, 0)"),
                format!("os.chmod({path}, 0o777)"),
                format!("os.unlink({path})"),
                format!("os.link({path}, os.environ['TMPDIR'] + '/link')"),
                format!("open({path} + '.new', 'w')"),
            ]);
        }
        for path in private.iter().map(|path| json!(path)) {
            let through_node = format!("open('/proc/{}/root' + {path})", node.pid());
            tried.extend([format!("open({path})"), through_node]);
        }
        for pid in [node.pid(), theirs] {
            tried.extend(
                ["environ", "mem", "maps", "fd/2"]
                    .map(|file| format!("open('/proc/{pid}/{file}').read(1)")),
            );
        }
        tried.extend(
            [
                "open('/etc/shadow')",
                "open('/etc/profile')",
                "os.listdir('/etc')",
                "open('/usr/new', 'w')",
                "open('/proc/self/oom_score_adj', 'w')",
                "open('/dev/kmsg')",
            ]
            .map(String::from),
        );
        refused(&node, &tried);
        assert!(state() == before);
        node.until_logged("(sandbox): ");
        assert!(node.cli(&["logs", "w"]).ok().contains("token is outside the sandbox"));
    });
}

#[test]
fn a_function_has_no_privilege_and_inherits_nothing() {
    everywhere(|site| {
        let (host, node) = (site.host, site.up(""));
        deploy_tries(&node, "");
        let status = |field: &str| {
            format!(
                "[l.split()[1] for l in open('/proc/self/status') if l.startswith('{field}:')][0]"
            )
        };
        let facts = attempt(
            &node,
            &[
                "0 in [*os.getresuid(), *os.getresgid(), *os.getgroups()]".into(),
                "'OF_THE_NODE' in os.environ".into(),
                "[fd for fd in range(3, 64) if os.path.exists(f'/proc/self/fd/{fd}')]".into(),
                status("NoNewPrivs"),
                status("CapEff"),
                "os.nice(1) > 0".into(),
            ],
        );
        // The right to pass through root's folders, on the way to what Landlock allows.
        let capabilities = format!("{:016x}", if host == Host::Container { 2 } else { 0 });
        assert_eq!(json!(facts), json!([false, false, [], "1", capabilities, true]));
        refused(
            &node,
            &[
                "os.setuid(0)",
                "os.nice(1) and os.nice(-1)",
                "os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))",
                "os.sched_setaffinity(0, [0])",
                "libc('unshare', 0x10000000)",
                "os.chroot('/')",
                "libc('shmget', 0, 4096, 0o600)",
            ],
        );

        let user = |name: &str| fs::metadata(node.home("state").join(name)).unwrap().uid();
        node.deploy_as("other", "", "spawn = ['true']");
        assert_eq!(user("w") != user("other"), matches!(host, Host::Root | Host::Container));
        // As `cp -a` leaves a state folder.
        let (copy, owner) = (node.home("state/copy"), user("w"));
        fs::create_dir(&copy).unwrap();
        std::os::unix::fs::chown(copy, Some(owner), None).unwrap();
        node.deploy_as("copy", "", "spawn = ['true']");
        assert_eq!(user("w"), owner);
        assert_eq!(user("copy") != owner, user("other") != owner);
    });
}

#[test]
fn a_library_is_confined_before_the_loader_runs_it() {
    everywhere(|site| {
        compile(Kind::Dlf, &repository("tests/functions/wild.c"), &site.node.path("wild.so"), &[]);
        let node = site.up("");
        let env =
            format!("env = {{ LD_PRELOAD = './wild.so', PEEK = {} }}", json!(node.home("token")));
        node.deploy("", &[&format!("dlf = 'wild.so'\n{env}")]).ok();
        node.until_logged("peek failed");
        assert!(!node.cli(&["logs", "w"]).ok().contains("succeeded"));
    });
}

#[test]
fn a_library_has_nothing_of_the_node_or_of_earlier_workers_in_its_process() {
    everywhere(|site| {
        compile(Kind::Dlf, &repository("tests/functions/wild.c"), &site.node.path("wild.so"), &[]);
        let node = site.up("");
        node.cli(&["secret", "set", "KEY", "their-private-key"]).ok();
        node.deploy_as(
            "other",
            "warm = 1",
            &format!("{}\nsecrets = ['KEY']\nenv.A = 'their-private-setting'", probe(Kind::Dlf)),
        );
        node.deploy("timeout = '5m'", &["dlf = 'wild.so'\nenv.A = 'my-own-setting'"]).ok();
        let memory = String::from_utf8_lossy(&node.call("/dump").bytes()).into_owned();
        assert!(memory.contains("my-own-setting"));
        assert!(!memory.contains("their-private") && !memory.contains("OF_THE_NODE"));

        let open =
            fs::read_dir(format!("/proc/{}/fd", node.processes("tactus worker w/s1")[0])).unwrap();
        let open: BTreeSet<_> =
            open.map(|entry| fs::read_link(entry.unwrap().path()).unwrap()).collect();
        let kinds: Vec<_> =
            open.iter().map(|path| path.to_str().unwrap().split(':').next().unwrap()).collect();
        // Its input, the node's bell, and its log.
        assert!(
            matches!(kinds[..], [null, "anon_inode", "pipe"] if null.ends_with("/dev/null")),
            "{open:?}"
        );
    });
}

#[test]
fn a_function_can_signal_what_it_started_and_touch_no_other_process() {
    everywhere(|site| {
        let node = site.up("");
        node.deploy_as("other", "warm = 1", &probe(Kind::Dlf));
        let others = [node.pid(), node.processes("tactus supervisor")[0], node.workers()[0]];
        deploy_tries(&node, "");
        // Were they let through, none of these would do the process any harm.
        let tried = others.map(|pid| {
            [
                format!("os.kill({pid}, signal.SIGURG)"),
                format!("os.killpg(os.getpgid({pid}), 0)"),
                format!("signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGURG)"),
                format!("libc('tgkill', {pid}, {pid}, signal.SIGURG)"),
                format!("libc('ptrace', 0x4206, {pid}, 0, 0)"),
                format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"),
                format!("resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))"),
                format!("os.setpgid(0, os.getpgid({pid}))"),
            ]
        });
        refused(&node, tried.as_flattened());
        let own = attempt(
            &node,
            &[
                "(child := subprocess.Popen(['sleep', '100'])).kill() or child.wait()",
                "os.killpg((child := subprocess.Popen(['sleep', '100'], start_new_session=True)).pid, 15) or child.wait()",
                "subprocess.call(['timeout', '0.1', 'sleep', '100'])",
            ],
        );
        assert_eq!(own, [-9, -15, 124]);
    });
}

#[test]
fn only_a_stage_that_asks_for_the_network_has_it() {
    everywhere(|site| {
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (path, name) =
            (site.node.path("socket"), format!("tactus-test-{}", tcp.local_addr().unwrap().port()));
        let named = SocketAddr::from_abstract_name(&name).unwrap();
        let _local = (
            UnixListener::bind(&path).unwrap(),
            UnixListener::bind_addr(&named).unwrap(),
            UnixDatagram::bind_addr(&named).unwrap(),
        );
        let node = site.up("");
        let network = [
            format!(
                "socket.create_connection(('127.0.0.1', {})).send(b'abc')",
                tcp.local_addr().unwrap().port()
            ),
            format!(
                "socket.socket(type=socket.SOCK_DGRAM).sendto(b'abc', ('127.0.0.1', {}))",
                udp.local_addr().unwrap().port()
            ),
        ];
        let local = [
            format!("socket.socket(socket.AF_UNIX).connect({})", json!(path)),
            format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
            format!("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'abc', '\\0{name}')"),
        ];
        deploy_tries(&node, "");
        refused(&node, &[&network[..], &local].concat());
        tcp.set_nonblocking(true).unwrap();
        assert_eq!(tcp.accept().unwrap_err().kind(), WouldBlock);
        node.until_logged("give its stage `network = true`");

        deploy_tries(&node, "network = true");
        assert_eq!(attempt(&node, &network), [3, 3]);
        assert_eq!(attempt(&node, &["socket.gethostbyname('localhost')"]), ["127.0.0.1"]);
        refused(&node, &local);
    });
}

#[test]
fn the_node_file_grants_paths_and_devices_to_one_workflow() {
    everywhere(|site| {
        let [models, results] = ["models", "results"].map(|name| site.personal(name));
        for folder in [&models, &results] {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("file"), "old").unwrap();
            fs::set_permissions(folder.join("file"), Permissions::from_mode(0o644)).unwrap();
        }
        // Before Linux 6.3 a folder in memory cannot be lent to another user, and its mode decides.
        let is_lent =
            site.host != Host::Root || rustix::fs::statfs(&results).unwrap().f_type != 0x0102_1994;
        fs::set_permissions(&results, Permissions::from_mode(if is_lent { 0o700 } else { 0o777 }))
            .unwrap();
        // A serial port of sorts.
        let terminal = "import os, pty; near, far = pty.openpty(); os.fchmod(far, 0o666); print(os.ttyname(far), flush=True); input()";
        let mut terminal = Command::new("/usr/bin/python3")
            .args(["-c", terminal])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(terminal.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        // A camera of sorts, that only its owner may open.
        let camera = site.personal("camera");
        if rustix::process::geteuid().is_root() {
            run(Command::new("mknod").args(["-m", "600"]).arg(&camera).args(["c", "1", "5"])).ok();
        } else {
            std::os::unix::fs::symlink(&port, &camera).unwrap();
        }
        let node = site.up("");
        deploy_tries(&node, "");
        let [read, write] = [models.join("file"), results.join("new")].map(|path| json!(path));
        let uses = [
            format!("open({read}).read()"),
            format!("open({write}, 'w').write('new')"),
            format!("os.isatty(os.open('{port}', os.O_RDWR))"),
            format!("open({}, 'wb').write(b'x')", json!(camera)),
        ];
        refused(&node, &uses);

        let grant = format!(
            "[grant.w]\nread = [{}]\nwrite = [{}]\ndevices = ['{port}', {}]",
            json!(models),
            json!(results),
            json!(camera)
        );
        node.write("node.toml", &grant);
        node.cli(&["reload"]).ok();
        assert_eq!(json!(attempt(&node, &uses)), json!(["old", 3, true, 1]));
        assert_eq!(fs::read_to_string(results.join("new")).unwrap(), "new");
        refused(
            &node,
            &[
                format!("open({read}, 'w')"),
                format!("os.chmod({write}, 0o4755)"),
                format!("os.open({write} + '2', os.O_CREAT, 0o4755)"),
            ],
        );
        assert!(node.cli(&["describe", "w"]).ok().contains("may use"));
        node.deploy_as("other", "", &format!("spawn = ['cat', {read}]"));
        node.cli(&["invoke", "other", "-d", ""]).fails_with(&["status 1"]);

        node.write("node.toml", "[grant.w]\ndevices = ['/dev/no-such-camera']");
        node.cli(&["reload"]).fails_with(&["/dev/no-such-camera, which is not there"]);
        terminal.kill().unwrap();
        terminal.wait().unwrap();
    });
}

#[test]
fn describe_says_what_this_host_enforces() {
    everywhere(|site| {
        let (host, node) = (site.host, site.up(""));
        node.deploy("require = ['sandbox']", &["spawn = ['cat']"]).ok();
        let expected = match host {
            Host::Root => json!(["Landlock", "a mount namespace", "a user id for each workflow"]),
            Host::Container => json!(["Landlock", "a user id for each workflow"]),
            Host::User => json!(["Landlock", "a mount namespace"]),
            Host::Restricted => json!(["Landlock"]),
        };
        assert_eq!(
            node.describe()["sandbox"][0],
            json!({ "subject": "files", "by": expected, "fix": null })
        );
        assert!(node.cli(&["doctor"]).stdout.contains("sandbox network: confined by seccomp"));
    });
}
