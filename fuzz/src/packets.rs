//! The Ethernet frames that anyone on the network can send to AF_XDP and DPDK.

use std::net::SocketAddrV4;

use tactus_packet::{Frame, Packet};

use crate::Dice;

pub fn packets(data: &[u8]) {
    let dice = &mut Dice::new(data);
    let [from, to] =
        [(); 2].map(|()| (dice.any(), SocketAddrV4::new(dice.any::<u32>().into(), dice.any())));
    let (payload, mut frame) = (dice.bytes(40), vec![0; 128]);
    let len = Frame::udp(from, to, dice.below(64) as u8, &payload).write(&mut frame);
    frame.truncate(len + dice.below(20));
    assert_eq!(
        Packet::read(&frame),
        Some(Packet::Udp { mac: from.0, from: from.1, to: to.1, payload: &payload })
    );

    for _ in 0..dice.below(6) {
        let (at, any) = (dice.below(frame.len()), dice.any());
        frame[at] = dice.pick(&[0, 1, 4, 6, 8, any]);
    }
    frame.truncate(frame.len() - dice.below(frame.len()) * dice.below(2));
    if let Some(Packet::Udp { payload, .. }) = Packet::read(&frame) {
        assert!(frame[12..14] == [8, 0] && payload.len() + 42 <= frame.len());
    }
}
