//! Reading and writing frames.
//!
//! UDP checksums are neither set nor checked. The link authenticates every byte, and a virtual device leaves them unfinished.

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::{
    ArpEthIpv4Packet, ArpPacket, EtherType, Ethernet2Header, Ethernet2Slice, IpDscp, IpNumber,
    Ipv4Header, Ipv4Slice, UdpHeader, UdpSlice,
};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// Those of Ethernet, IPv4 and UDP together are as long as a whole frame of ARP.
const HEADERS: usize = Ethernet2Header::LEN + ArpEthIpv4Packet::LEN;

/// A frame on its way out.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    headers: [u8; HEADERS],
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// For filling an array.
    pub const BLANK: Self = Self { headers: [0; HEADERS], payload: &[] };

    /// A datagram that must not be fragmented.
    pub fn udp(
        from: (Mac, SocketAddrV4),
        to: (Mac, SocketAddrV4),
        dscp: u8,
        payload: &'a [u8],
    ) -> Self {
        let length = (UdpHeader::LEN + payload.len()) as u16;
        let mut ip = Ipv4Header {
            dscp: IpDscp::try_new(dscp).unwrap_or_default(),
            total_len: Ipv4Header::MIN_LEN_U16 + length,
            dont_fragment: true,
            time_to_live: 64,
            protocol: IpNumber::UDP,
            source: from.1.ip().octets(),
            destination: to.1.ip().octets(),
            ..Ipv4Header::default()
        };
        ip.header_checksum = ip.calc_header_checksum();
        let udp = UdpHeader {
            source_port: from.1.port(),
            destination_port: to.1.port(),
            length,
            checksum: 0,
        };
        Self {
            payload,
            ..Self::of(from.0, to.0, EtherType::IPV4, [&ip.to_bytes(), &udp.to_bytes()])
        }
    }

    pub(crate) fn arp(to: Mac, arp: &ArpEthIpv4Packet) -> Self {
        Self::of(arp.sender_mac, to, EtherType::ARP, [&arp.to_bytes(), &[]])
    }

    fn of(source: Mac, destination: Mac, ether_type: EtherType, rest: [&[u8]; 2]) -> Self {
        let mut frame = Self::BLANK;
        let (ethernet, after) = frame.headers.split_at_mut(Ethernet2Header::LEN);
        ethernet.copy_from_slice(&Ethernet2Header { source, destination, ether_type }.to_bytes());
        let (first, second) = after.split_at_mut(rest[0].len());
        first.copy_from_slice(rest[0]);
        second.copy_from_slice(rest[1]);
        frame
    }

    /// Writes it at the start of `space`, and says how long it is.
    pub fn write(&self, space: &mut [u8]) -> usize {
        space[..HEADERS].copy_from_slice(&self.headers);
        space[HEADERS..][..self.payload.len()].copy_from_slice(self.payload);
        HEADERS + self.payload.len()
    }
}

/// A frame that has come.
#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    /// A whole datagram.
    Udp {
        /// The last hop.
        mac: Mac,
        /// Its sender.
        from: SocketAddrV4,
        /// Whom it is for.
        to: SocketAddrV4,
        /// What it says.
        payload: &'a [u8],
    },
    /// A request or a reply.
    Arp(ArpEthIpv4Packet),
}

impl<'a> Packet<'a> {
    /// Unless it is of any other kind, or cut short.
    pub fn read(frame: &'a [u8]) -> Option<Self> {
        let ethernet = Ethernet2Slice::from_slice_without_fcs(frame).ok()?;
        let rest = ethernet.payload_slice();
        if ethernet.ether_type() == EtherType::ARP {
            return ArpPacket::from_slice(rest).ok()?.try_eth_ipv4().ok().map(Self::Arp);
        }
        let ip = Ipv4Slice::from_slice(rest).ok().filter(|ip| {
            ethernet.ether_type() == EtherType::IPV4
                && ip.payload_ip_number() == IpNumber::UDP
                && !ip.is_payload_fragmented()
        })?;
        let udp = UdpSlice::from_slice(ip.payload().payload).ok()?;
        let from = SocketAddrV4::new(ip.header().source_addr(), udp.source_port());
        let to = SocketAddrV4::new(ip.header().destination_addr(), udp.destination_port());
        Some(Self::Udp { mac: ethernet.source(), from, to, payload: udp.payload() })
    }

    /// The address that it is for, and the port unless it concerns them all.
    pub fn target(&self) -> (Ipv4Addr, Option<u16>) {
        match self {
            Self::Udp { to, .. } => (*to.ip(), Some(to.port())),
            Self::Arp(arp) => (arp.target_ipv4_addr(), None),
        }
    }
}
