//! The frames that nodes send each other.

use bytes::{Buf, Bytes};
use tactus_link::{Decoder, Outbox, SMALL_FRAME};

use crate::Dice;

pub fn frames(data: &[u8]) {
    let dice = &mut Dice::new(data);
    dice.pick(&[round_trip, stray])(dice);
}

/// The frames in a stream that comes in chunks of any size, up to the first violation.
fn decode(dice: &mut Dice, limit: u64, mut stream: Bytes) -> (Vec<(Bytes, Bytes)>, bool) {
    let (mut decoder, mut frames) = (Decoder::new(limit), Vec::new());
    while !stream.is_empty() {
        let len = if dice.has_more() { dice.below(32) } else { 1400 };
        decoder.push(stream.split_to(len.min(stream.len())));
        loop {
            match decoder.pop() {
                Ok(Some((head, mut payload))) => {
                    frames.push((head, payload.copy_to_bytes(payload.len())));
                }
                Ok(None) => break,
                Err(_) => return (frames, false),
            }
        }
    }
    (frames, decoder.is_empty())
}

fn encode(frames: &[(Bytes, Bytes)]) -> Bytes {
    let mut outbox = Outbox::default();
    for (head, payload) in frames {
        outbox
            .push(head, &[payload.slice(..payload.len() / 2), payload.slice(payload.len() / 2..)]);
    }
    let small = std::mem::take(outbox.small());
    small.into_iter().chain(outbox.large().drain(..).flatten()).collect::<Vec<_>>().concat().into()
}

fn round_trip(dice: &mut Dice) {
    let frame = |dice: &mut Dice| {
        (dice.bytes(8).into(), dice.bytes(8).repeat(dice.pick(&[1, 1, 500, 2048, 4096])).into())
    };
    let mut frames: Vec<(Bytes, Bytes)> = (0..dice.below(8)).map(|_| frame(dice)).collect();
    let stream = encode(&frames);
    frames.sort_by_key(|(head, payload)| head.len() + payload.len() > SMALL_FRAME);
    assert_eq!(decode(dice, u64::MAX, stream), (frames, true));
}

fn stray(dice: &mut Dice) {
    let piece = |dice: &mut Dice| {
        [&(dice.number(4) as u16).to_be_bytes()[..], &dice.number(4).to_be_bytes(), &dice.bytes(6)]
            .concat()
    };
    let stream: Bytes = (0..dice.below(8)).flat_map(|_| piece(dice)).collect();
    let limit = dice.number(8);
    let (frames, whole) = decode(dice, limit, stream.clone());
    assert!(frames.iter().all(|(_, payload)| payload.len() as u64 <= limit));
    let again = encode(&frames);
    assert!(stream.starts_with(&again) && whole == (again == stream));
}
