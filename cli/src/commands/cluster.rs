//! `cluster init`: a key, and a file for each node and for each NATS server.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use tactus_node::read_key;

use crate::args::Init;

const KEY_FILE: &str = "cluster.key";

/// One node, and the NATS server beside it if it has one.
struct Place {
    /// From 1.
    number: usize,
    host: IpAddr,
    /// How far its ports are from the usual ones, as earlier nodes have the same host.
    shift: u16,
}

pub fn init(Init { folder, nodes, hosts, format }: Init) -> Result<()> {
    let hosts =
        if hosts.is_empty() { vec![Ipv4Addr::LOCALHOST.into(); nodes.into()] } else { hosts };
    ensure!(hosts.len() <= 1000, "--hosts takes up to 1000 addresses");
    ensure!(
        hosts
            .iter()
            .all(|host| !host.is_unspecified() && host.is_loopback() == hosts[0].is_loopback()),
        "--hosts needs addresses at which the machines reach each other"
    );
    let place = |(index, &host): (usize, &IpAddr)| {
        let neighbours = hosts[..index].iter().filter(|other| **other == host).count();
        Place { number: index + 1, host, shift: 10 * neighbours as u16 }
    };
    let places: Vec<_> = hosts.iter().enumerate().map(place).collect();
    // A quorum of two servers is lost with either, so they are no safer than one.
    let first = fs::read_to_string(folder.join("nats-1.conf"));
    let stays_alone = places.len() >= 3 && first.is_ok_and(|text| !text.contains("cluster {"));
    if stays_alone {
        eprintln!("note: nats-1.conf is that of a lone server, so the new nodes use it too");
    }
    let servers = &places[..if places.len() < 3 || stays_alone { 1 } else { 3 }];

    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut written = Vec::new();
    let mut write = |name: String, text: String| {
        let path = folder.join(&name);
        if create(&path, &text).with_context(|| format!("cannot write {}", path.display()))? {
            written.push(name);
        } else {
            eprintln!("note: kept the {name} that was there");
        }
        anyhow::Ok(())
    };
    write(KEY_FILE.into(), hex::encode(rand::random::<[u8; 32]>()) + "\n")?;
    // From the key, so that the files of nodes that are added later have the same.
    let hash = Sha256::new_with_prefix("tactus nats password");
    let password =
        hex::encode(&hash.chain_update(read_key(&folder.join(KEY_FILE))?).finalize()[..16]);
    for server in servers {
        write(format!("nats-{}.conf", server.number), server.nats_file(servers, &password))?;
    }
    for place in &places {
        write(format!("node-{}.toml", place.number), place.node_file(servers, &password))?;
    }

    let server = |place: &Place| (place.host, format!("nats-server -c nats-{}.conf", place.number));
    let nodes = places.iter().map(|place| (place.host, place.command()));
    let commands: Vec<_> = servers.iter().map(server).chain(nodes).collect();
    let listed = commands.iter().map(|(host, command)| json!({ "host": host, "command": command }));
    let report = json!({ "written": written, "commands": listed.collect::<Vec<_>>() });
    Ok(format.print(&report, |_| {
        let (is_local, folder) = (hosts[0].is_loopback(), folder.display());
        let mut text = if is_local {
            format!("In {folder}, start these:\n")
        } else {
            format!("Copy {folder} to each machine, and keep it secret. In it, start these:\n")
        };
        for (host, command) in &commands {
            let on = if is_local { String::new() } else { format!("  # on {host}") };
            text += &format!("\n{command} &{on}");
        }
        text
    })?)
}

/// For the owner's eyes only. It is false if there is a file already, which is left as it is.
fn create(path: &Path, text: &str) -> Result<bool> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => {
            let mut file = file?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            Ok(true)
        }
    }
}

impl Place {
    fn at(&self, port: u16) -> SocketAddr {
        (self.host, port + self.shift).into()
    }

    fn node_file(&self, servers: &[Place], password: &str) -> String {
        let (number, urls, channel) = (self.number, urls(servers, 4222, password), self.at(7400));
        format!(
            r#"name = "node-{number}"
# roles = ["controller", "trigger", "mom", "invoker"]
# labels = {{ site = "line-4" }}

[cluster]
key_file = "{KEY_FILE}"
nats = [
{urls}]

[[channel]]
adapter = "udp"
listen = "{channel}"
"#
        )
    }

    fn nats_file(&self, servers: &[Place], password: &str) -> String {
        let (number, clients, peers) = (self.number, self.at(4222), self.at(6222));
        let login = format!(r#"authorization {{ user: "tactus", password: "{password}" }}"#);
        let mut text = format!(
            r#"server_name: "nats-{number}"
listen: "{clients}"
{login}
jetstream {{ store_dir: "nats-{number}" }}
"#
        );
        if servers.len() > 1 {
            let routes = urls(servers, 6222, password);
            text += &format!(
                r#"
cluster {{
  name: "tactus"
  listen: "{peers}"
  {login}
  routes: [
{routes}  ]
}}
"#
            );
        }
        text
    }

    /// The first node of a host has its usual ports and state folder, and so its workflows.
    fn command(&self) -> String {
        let up = format!("tactus up --config node-{}.toml", self.number);
        if self.shift == 0 {
            return up;
        }
        let ports = [("listen", 8080), ("strict-listen", 8081), ("control", 8079)]
            .map(|(flag, port)| format!(" --{flag} 127.0.0.1:{}", port + self.shift));
        format!("TACTUS_HOME=node-{} {up}{}", self.number, ports.concat())
    }
}

fn urls(servers: &[Place], port: u16, password: &str) -> String {
    let line = |server: &Place| format!("    \"nats://tactus:{password}@{}\",\n", server.at(port));
    servers.iter().map(line).collect()
}
