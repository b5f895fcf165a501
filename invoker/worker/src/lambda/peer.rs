//! Whose the other end of a loopback connection is. The API has no credentials, and a stage with
//! `network = true` shares its loopback with the whole host.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use rustix::process::Pid;
use tactus_host::threads::family;
use tokio::net::TcpStream;

/// Whether `program` or one of its descendants holds that end.
pub(super) fn belongs_to(stream: &TcpStream, program: Pid) -> io::Result<bool> {
    let ends = [stream.peer_addr()?, stream.local_addr()?];
    if ends.iter().any(|end| end.ip() != Ipv4Addr::LOCALHOST) {
        return Ok(false);
    }
    // Java connects to an IPv4 address from an IPv6 socket.
    let Some(inode) = ["tcp", "tcp6"].into_iter().find_map(|table| inode(table, ends)) else {
        return Ok(false);
    };
    let (socket, mut processes) = (format!("socket:[{inode}]"), Vec::from_iter(family(program)));
    processes.dedup_by_key(|thread| thread.process);
    let mut open = processes
        .iter()
        .flat_map(|thread| fs::read_dir(format!("/proc/{}/fd", thread.id)))
        .flatten()
        .flatten();
    Ok(open
        .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == *socket)))
}

/// That of the socket which has the first of `ends` as its own.
fn inode(table: &str, ends: [SocketAddr; 2]) -> Option<String> {
    let loopback = u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets());
    let [own, other] = ends.map(|end| format!("{loopback:08X}:{:04X}", end.port()));
    let mapped = format!("{:016X}{:08X}", 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]));
    let is = |field: &str, end: &str| {
        field.strip_suffix(end).is_some_and(|start| start.is_empty() || start == mapped)
    };
    fs::read_to_string(format!("/proc/self/net/{table}")).ok()?.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let inode = fields.get(9).filter(|&&inode| inode != "0")?;
        (is(fields[1], &own) && is(fields[2], &other)).then(|| inode.to_string())
    })
}
