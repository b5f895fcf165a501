//! NATS servers with JetStream: the `nats-server` on the PATH.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Daemon, Host, wait_for};

/// One server, or a cluster.
pub struct Nats {
    servers: Vec<Server>,
}

struct Server {
    daemon: Option<Daemon>,
    host: Option<Host>,
    clients: SocketAddr,
    routes: SocketAddr,
    folder: TempDir,
}

impl Nats {
    /// Starts that many on loopback, and waits until each can hold a copy of a stream.
    pub fn start(servers: usize) -> Self {
        // On an address of their own, nothing else takes a port while its server is down.
        static STARTED: AtomicU8 = AtomicU8::new(0);
        let [.., high, low] = process::id().to_be_bytes();
        let address = Ipv4Addr::new(127, 1 + STARTED.fetch_add(1, Relaxed) % 250, high, low);
        let bind = |_| TcpListener::bind((address, 0)).expect("loopback has a free port");
        let held: Vec<_> = (0..2 * servers).map(bind).collect();
        let ports: Vec<_> = held.into_iter().flat_map(|port| port.local_addr()).collect();
        Self::of(ports.chunks(2).map(|pair| Server::new(None, pair[0], pair[1])).collect())
    }

    /// The same with one on each host, at port 4222.
    pub fn start_on(hosts: &[&Host]) -> Self {
        let server = |&host: &&Host| {
            let at = |port| SocketAddr::from((host.address(), port));
            Server::new(Some(host.clone()), at(4222), at(6222))
        };
        Self::of(hosts.iter().map(server).collect())
    }

    fn of(servers: Vec<Server>) -> Self {
        let mut nats = Self { servers };
        let count = nats.servers.len();
        (0..count).for_each(|index| nats.restart(index));
        // A leader is not enough: it places streams only on the servers that it has heard from.
        let probe = format!(r#"{{"name":"probe","storage":"memory","num_replicas":{count}}}"#);
        nats.servers[0].insist("STREAM.CREATE.probe", &probe);
        wait_for("the probe's stream to go", || {
            let answer = nats.servers[0].ask("STREAM.DELETE.probe", "").ok()?;
            (answer.contains(r#""success":true"#) || answer.contains("not found")).then_some(())
        });
        nats
    }

    /// Those of all the servers, up or down.
    pub fn urls(&self) -> Vec<String> {
        self.servers.iter().map(|server| format!("nats://{}", server.clients)).collect()
    }

    /// As a crash would. Its files stay.
    pub fn kill(&mut self, index: usize) {
        self.servers[index].daemon = None;
    }

    /// Starts it again on the same ports and files, and returns once it listens.
    pub fn restart(&mut self, index: usize) {
        self.kill(index);
        let routes: Vec<_> =
            self.servers.iter().map(|server| format!("nats://{}", server.routes)).collect();
        let server = &mut self.servers[index];
        let mut command = match &server.host {
            Some(host) => host.command("nats-server"),
            None => Command::new("nats-server"),
        };
        command.args(["--jetstream", "--name", &format!("nats-{index}")]);
        command.args(["--addr", &server.clients.ip().to_string()]);
        command.args(["--port", &server.clients.port().to_string()]);
        command.arg("--store_dir").arg(server.folder.path());
        if routes.len() > 1 {
            command.args(["--cluster_name", "testbed", "--cluster", &routes[index]]);
            command.args(["--routes", &routes.join(",")]);
        }
        let log = File::options().create(true).append(true).open(server.folder.path().join("log"));
        command.stderr(log.expect("the folder is writable"));
        server.daemon = Some(Daemon::spawn(command));
        wait_for("a NATS server to listen", || server.connect().ok());
    }

    /// Freezes a server, which then keeps its connections and answers nothing, or lets it go on.
    pub fn pause(&self, index: usize, paused: bool) {
        let daemon = self.servers[index].daemon.as_ref().expect("the server is up");
        daemon.signal(if paused { Signal::STOP } else { Signal::CONT });
    }

    /// Waits until JetStream has a leader, as seen from every server that is up.
    pub fn wait(&self) {
        self.up().for_each(|server| drop(server.insist("INFO", "")));
    }

    /// The server that leads a stream, once one does.
    pub fn leader(&self, stream: &str) -> usize {
        wait_for("the stream to have a leader", || {
            let info = self.ask(&format!("STREAM.INFO.{stream}"), "");
            info.split_once(r#""leader":"nats-"#)?.1.split_once('"')?.0.parse().ok()
        })
    }

    /// The JSON that answers a request to `$JS.API.{api}`, once that is not an error.
    pub fn ask(&self, api: &str, request: &str) -> String {
        self.up().next().expect("a server is up").insist(api, request)
    }

    fn up(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.daemon.is_some())
    }
}

impl Server {
    fn new(host: Option<Host>, clients: SocketAddr, routes: SocketAddr) -> Self {
        let folder = tempfile::tempdir().expect("there is a folder for temporary files");
        Self { daemon: None, host, clients, routes, folder }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let connect = || TcpStream::connect(self.clients);
        self.host.as_ref().map_or_else(connect, |host| host.run(connect))
    }

    fn insist(&self, api: &str, request: &str) -> String {
        wait_for(&format!("JetStream to answer {api}"), || {
            self.ask(api, request).ok().filter(|answer| !answer.contains(r#""error":"#))
        })
    }

    fn ask(&self, api: &str, request: &str) -> io::Result<String> {
        let mut socket = self.connect()?;
        socket.set_read_timeout(Some(Duration::from_millis(500)))?;
        let inbox = format!("_INBOX.{}.{}", self.clients.port(), socket.local_addr()?.port());
        let lines = format!(
            "CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\nPUB $JS.API.{api} {inbox} {}\r\n{request}\r\n",
            request.len()
        );
        socket.write_all(lines.as_bytes())?;
        let is_preamble =
            |line: &io::Result<String>| line.as_ref().is_ok_and(|line| !line.starts_with('{'));
        let answer = BufReader::new(socket).lines().find(|line| !is_preamble(line));
        answer.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            eprintln!("NATS at {} said:", self.clients);
            last.iter().rev().for_each(|line| eprintln!("  {line}"));
        }
    }
}
