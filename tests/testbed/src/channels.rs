//! Running each adapter with no hardware.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

/// Where `make test` has installed the plugins.
pub fn plugins() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/debug/plugins")
}

/// A `[[channel]]` on the `eth0` of the host with this address. That of `tsn` still needs its gates.
pub fn channel(adapter: &str, host: Ipv4Addr, port: u16) -> String {
    // DPDK has an address of its own, which the kernel ignores.
    let address = Ipv4Addr::from_bits(host.to_bits() + if adapter == "dpdk" { 100 } else { 0 });
    let keys = match adapter {
        "tsn" | "xdp" => "interface = 'eth0'",
        // A DPDK that is not installed must be told of its drivers, and first of what they need.
        "dpdk" => {
            "device = 'net_af_packet0,iface=eth0,framecnt=2048'\n\
             eal = ['--no-huge', '-m128', '-dlibrte_pci.so', '-dlibrte_bus_pci.so', '-dlibrte_bus_vdev.so', \
             '-dlibrte_net_af_packet.so', '-dlibrte_mempool_ring.so']"
        }
        "rdma" => "trusted_fabric = true\npeers = 2",
        _ => "",
    };
    format!("[[channel]]\nadapter = '{adapter}'\nlisten = '{address}:{port}'\n{keys}\n")
}
