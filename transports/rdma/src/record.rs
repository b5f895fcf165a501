//! What a message holds: a byte of credits, and then records. Each of those is its kind, two lengths, and two runs of bytes.

use tactus_abi::raw::SMALL_FRAME;

pub const PREFIX: usize = 1 + 2 + 2;
/// The longest message, which a small frame always fits in.
pub const MESSAGE: usize = SMALL_FRAME + 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// The dialler's first.
    Proof,
    /// A small frame: its head, and its payload.
    Frame,
    /// A large frame is to come: its head, and the length of its payload.
    Offer,
    /// For the oldest offer without one: the address to write it to and the key, or neither.
    Grant,
    /// Some of a payload that was granted no address.
    Piece,
    /// The oldest payload is whole.
    Done,
}

const KINDS: [Kind; 6] =
    [Kind::Proof, Kind::Frame, Kind::Offer, Kind::Grant, Kind::Piece, Kind::Done];

/// Appends a record. Its second run is whatever `second` appends.
pub fn write(records: &mut Vec<u8>, kind: Kind, first: &[u8], second: impl FnOnce(&mut Vec<u8>)) {
    let start = records.len();
    records.push(kind as u8);
    records.extend((first.len() as u16).to_be_bytes());
    records.extend([0; 2]);
    records.extend_from_slice(first);
    second(records);
    let len = records.len() - start - PREFIX - first.len();
    records[start + 3..][..2].copy_from_slice(&(len as u16).to_be_bytes());
}

/// Takes the first record, unless it is malformed.
pub fn read<'a>(records: &mut &'a [u8]) -> Option<(Kind, &'a [u8], &'a [u8])> {
    let (&[kind, a, b, c, d], rest) = records.split_first_chunk()?;
    let (first, rest) = rest.split_at_checked(u16::from_be_bytes([a, b]).into())?;
    let (second, rest) = rest.split_at_checked(u16::from_be_bytes([c, d]).into())?;
    *records = rest;
    Some((*KINDS.get(usize::from(kind))?, first, second))
}

/// How many bytes of whole records from the front fit in one message.
pub fn fitting(records: &[u8]) -> usize {
    let (mut rest, mut len) = (records, 0);
    while read(&mut rest).is_some() && records.len() - rest.len() < MESSAGE {
        len = records.len() - rest.len();
    }
    len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_whole_or_not_at_all() {
        let mut records = Vec::new();
        for (number, kind) in KINDS.into_iter().enumerate() {
            write(&mut records, kind, &vec![1; number], |out| out.extend(vec![2; 2000 * number]));
        }
        assert_eq!(fitting(&records), 4 * PREFIX + 6 + 12_000);
        for cut in (0..=records.len()).rev().step_by(97) {
            let mut rest = &records[..cut];
            let all = Vec::from_iter(std::iter::from_fn(|| read(&mut rest)));
            assert_eq!(all.len() == KINDS.len(), cut == records.len());
            for (number, (kind, first, second)) in all.into_iter().enumerate() {
                assert_eq!(
                    (kind, first, second),
                    (KINDS[number], &*vec![1; number], &*vec![2; 2000 * number])
                );
            }
        }
    }
}
