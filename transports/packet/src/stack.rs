//! One address on an Ethernet: who its neighbours are, and answering them. It does no I/O, and has no clock.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;
use std::time::{Duration, Instant};

use etherparse::{ArpEthIpv4Packet, ArpOperation};
use rustc_hash::FxHashMap;

use crate::frame::{Frame, Mac, Packet};

/// A peer whose link is up is heard several times in this long. After it, its card may have been replaced.
const MEMORY: Duration = Duration::from_secs(2);
const NEIGHBOURS: usize = 4096;

/// The router for all that is outside its subnet, written as `10.0.0.1/24`.
#[derive(Clone, Copy)]
pub struct Gateway(Ipv4Addr, u32);

impl FromStr for Gateway {
    type Err = tactus_abi::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (address, prefix) = text.split_once('/').unwrap_or((text, ""));
        Ok(Self(address.parse()?, prefix.parse()?))
    }
}

pub enum Heard<'a> {
    Datagram(SocketAddrV4, &'a [u8]),
    /// Send this back.
    Question(Frame<'static>),
}

pub struct Stack {
    pub address: SocketAddrV4,
    pub dscp: u8,
    mac: Mac,
    gateway: Option<Gateway>,
    /// Where each address was last heard from, and when.
    neighbours: FxHashMap<Ipv4Addr, (Mac, Instant)>,
}

impl Stack {
    pub fn new(mac: Mac, address: SocketAddrV4, gateway: Option<Gateway>) -> Self {
        Self { address, dscp: 0, mac, gateway, neighbours: FxHashMap::default() }
    }

    fn next_hop(&self, to: Ipv4Addr) -> Ipv4Addr {
        let is_beyond = |&Gateway(router, prefix): &_| {
            (router.to_bits() ^ to.to_bits()).leading_zeros() < prefix
        };
        self.gateway.filter(is_beyond).map_or(to, |gateway| gateway.0)
    }

    /// The frame for a datagram, if the way is known.
    pub fn wrap<'a>(&self, to: SocketAddrV4, payload: &'a [u8], now: Instant) -> Option<Frame<'a>> {
        let known = |ip| self.neighbours.get(&ip).filter(|(_, heard)| now < *heard + MEMORY);
        let &(mac, _) = known(*to.ip()).or_else(|| known(self.next_hop(*to.ip())))?;
        Some(Frame::udp((self.mac, self.address), (mac, to), self.dscp, payload))
    }

    /// The frame that asks the way.
    pub fn ask(&self, to: Ipv4Addr) -> Frame<'static> {
        Frame::arp([0xff; 6], &self.arp(ArpOperation::REQUEST, [0; 6], self.next_hop(to).octets()))
    }

    fn arp(
        &self,
        operation: ArpOperation,
        target_mac: Mac,
        target_ipv4: [u8; 4],
    ) -> ArpEthIpv4Packet {
        let sender_ipv4 = self.address.ip().octets();
        ArpEthIpv4Packet { operation, sender_mac: self.mac, sender_ipv4, target_mac, target_ipv4 }
    }

    pub fn hear<'a>(&mut self, frame: &'a [u8], now: Instant) -> Option<Heard<'a>> {
        match Packet::read(frame)? {
            Packet::Udp { mac, from, to, payload } if to == self.address => {
                self.learn(*from.ip(), mac, now);
                Some(Heard::Datagram(from, payload))
            }
            Packet::Arp(arp) if arp.target_ipv4_addr() == *self.address.ip() => {
                self.learn(arp.sender_ipv4_addr(), arp.sender_mac, now);
                let reply = self.arp(ArpOperation::REPLY, arp.sender_mac, arp.sender_ipv4);
                (arp.operation == ArpOperation::REQUEST)
                    .then(|| Heard::Question(Frame::arp(arp.sender_mac, &reply)))
            }
            _ => None,
        }
    }

    fn learn(&mut self, ip: Ipv4Addr, mac: Mac, now: Instant) {
        // Those that matter are heard again in a moment.
        if self.neighbours.len() >= NEIGHBOURS {
            self.neighbours.clear();
        }
        self.neighbours.insert(ip, (mac, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(number: u8, gateway: Option<&str>) -> Stack {
        let address = SocketAddrV4::new([10, 0, 0, number].into(), 7400);
        Stack::new([number; 6], address, gateway.map(|text| text.parse().unwrap()))
    }

    fn bytes(frame: Frame) -> Vec<u8> {
        let mut space = vec![0; 2048];
        let len = frame.write(&mut space);
        space[..len].to_vec()
    }

    fn resolve(asker: &mut Stack, other: &mut Stack, to: Ipv4Addr, now: Instant) {
        let request = bytes(asker.ask(to));
        let Some(Heard::Question(reply)) = other.hear(&request, now) else { panic!("no answer") };
        assert!(asker.hear(&bytes(reply), now).is_none());
    }

    #[test]
    fn the_way_is_asked_for_and_forgotten_in_silence() {
        let (mut a, mut b, now) = (stack(1, None), stack(2, None), Instant::now());
        let to = b.address;
        assert!(a.wrap(to, b"early", now).is_none());
        assert!(stack(3, None).hear(&bytes(a.ask(*to.ip())), now).is_none());
        resolve(&mut a, &mut b, *to.ip(), now);

        // Ethernet pads a short frame.
        let frame = [bytes(a.wrap(to, b"hello", now).unwrap()), vec![0; 13]].concat();
        assert!(
            matches!(b.hear(&frame, now), Some(Heard::Datagram(from, b"hello")) if from == a.address)
        );
        assert!((0..47).all(|len| b.hear(&frame[..len], now).is_none()));
        assert!(a.wrap(to, b"late", now + MEMORY).is_none());
    }

    #[test]
    fn what_is_beyond_the_subnet_goes_to_the_gateway() {
        let (mut a, mut router, now) =
            (stack(1, Some("10.0.0.9/24")), stack(9, None), Instant::now());
        let far = SocketAddrV4::new([10, 0, 1, 2].into(), 7400);
        resolve(&mut a, &mut router, *far.ip(), now);
        assert_eq!(bytes(a.wrap(far, b"", now).unwrap())[..6], [9; 6]);
        assert!(a.wrap(stack(2, None).address, b"", now).is_none());
    }
}
