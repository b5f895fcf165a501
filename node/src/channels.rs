//! The socket by which each class reaches other nodes.

use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use tactus_link::{ClusterKey, Qos};
use tactus_model::{BEST_EFFORT, NodeFile, STRICT};

use crate::class_loop::ClassLoop;
use crate::exchange::Wiring;
use crate::roster::read_key;

/// Expedited Forwarding, and the highest socket priority that needs no privilege.
const REALTIME: Qos = Qos { dscp: 46, priority: 6 };
const ORDINARY: Qos = Qos { dscp: 0, priority: 0 };

/// Gives the new loop of `class` its channel, if the node is in a cluster, and returns the address.
pub(crate) async fn wire(
    the_loop: &ClassLoop,
    class: &str,
    file: &NodeFile,
) -> Result<Option<SocketAddr>> {
    let (Some(cluster), Some(mut address)) = (&file.cluster, file.channel) else { return Ok(None) };
    if address.port() > 0 {
        let own = file.classes.0.keys().map(String::as_str);
        let own = own.filter(|name| ![BEST_EFFORT, STRICT].contains(name));
        let place = [BEST_EFFORT, STRICT].into_iter().chain(own).take_while(|name| *name != class);
        let port = address.port().checked_add(place.count() as u16);
        address.set_port(port.context("the ports of the [[channel]] would pass 65535")?);
    }
    let cannot = || format!("class `{class}` cannot open its channel on UDP {address}");
    let socket = UdpSocket::bind(address).with_context(cannot)?;
    let (bound, key) = (socket.local_addr()?, ClusterKey::new(&read_key(&cluster.key_file)?)?);
    let qos = if file.classes.0[class].schedule.policy.is_realtime() { REALTIME } else { ORDINARY };
    the_loop.wire(Wiring { socket, qos, key }).await.with_context(cannot)?;
    Ok(Some(bound))
}
