//! A note and its event as bytes: out of one node's arena, and into another's.

use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tactus_link::Payload;
use tactus_model::{Plan, StageId, attributes, tables};
use tactus_mom::{Event, lend};
use tactus_shm::{Arena, Buffer};

use crate::note::Note;
use crate::pier::Pier;

/// Up to this size, a frame is all head, and needs no allocation.
const INLINE: usize = 4 << 10;

/// No true time is as long, and sums of shorter ones do not overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(1 << 40);

/// How to make an event of the bytes that follow a note: its attributes, and then its body.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    attributes: usize,
    body: Body,
    timed: bool,
    queued: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
enum Body {
    Whole(usize),
    /// A join's: the first stage of each branch, and the size of its output if it has one.
    Parts(Vec<(StageId, Option<usize>)>),
}

impl Shape {
    pub fn of(event: &Event) -> Self {
        let part = |(head, range): tables::Part| (head, range.map(|range| range.len()));
        let body = match &event.parts {
            None => Body::Whole(event.body.len()),
            // Workers can write to the list, so only the buffers say how much there is.
            Some(outputs) => {
                let mut sizes = outputs.iter().map(|output| output.len());
                let listed = tables::parts(&event.body).map(part);
                Body::Parts(
                    listed.map(|(head, has)| (head, has.and_then(|_| sizes.next()))).collect(),
                )
            }
        };
        Self { attributes: event.attributes.len(), body, timed: event.timed, queued: event.queued }
    }
}

/// The buffers whose bytes follow an event's [`Shape`].
pub(crate) fn buffers(event: &mut Event) -> impl Iterator<Item = &mut Buffer> {
    let body = event.parts.as_deref_mut().unwrap_or(std::slice::from_mut(&mut event.body));
    [&mut event.attributes].into_iter().chain(body)
}

/// A frame on its way out. It is used again and again.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub head: Vec<u8>,
    pub parts: Vec<Bytes>,
}

impl Outgoing {
    /// Starts again, with a note about the version that has this id.
    pub fn begin(&mut self, version: u64, note: &Note) -> &mut Self {
        self.head.clear();
        self.parts.clear();
        postcard::to_extend(&(version, note), &mut self.head).expect("a note is plain data");
        // Only a failure's text or a join of very many branches makes one this long.
        if self.head.len() > INLINE {
            self.parts.push(self.head.split_off(0).into());
        }
        self
    }

    /// Adds bytes. Many are not copied, and the buffers are then shared until they have been sent.
    pub fn load<'a>(&mut self, buffers: impl IntoIterator<Item = &'a mut Buffer>) -> &mut Self {
        for buffer in buffers {
            if self.parts.is_empty() && self.head.len() + buffer.len() <= INLINE {
                self.head.extend_from_slice(buffer);
            } else if buffer.len() <= attributes::MAX_SIZE / 2 {
                self.parts.push(Bytes::copy_from_slice(buffer));
            } else {
                self.parts.extend(buffer.share(0..buffer.len()).map(lend));
            }
        }
        self
    }

    /// All in one piece.
    pub fn joined(&mut self) -> Bytes {
        let parts = std::mem::take(&mut self.parts);
        let pieces: Vec<&[u8]> =
            [&*self.head].into_iter().chain(parts.iter().map(|part| &**part)).collect();
        pieces.concat().into()
    }
}

/// The bytes that follow a note.
pub(crate) struct Cargo {
    bytes: Chain<Bytes, Payload>,
    /// The whole payload, if that is in an arena already.
    landed: Option<Buffer>,
}

impl Cargo {
    /// Reads a frame: the id of its version, its note, and the rest. Any bytes are safe to read.
    pub fn open(mut head: Bytes, mut payload: Payload) -> Option<(u64, Note, Self)> {
        if head.is_empty() {
            head = payload.copy_to_bytes(payload.len());
        }
        let ((version, note), rest) = postcard::take_from_bytes(&head).ok()?;
        Some((version, note, Self { bytes: head.slice_ref(rest).chain(payload), landed: None }))
    }

    pub fn moor(&mut self, pier: &mut Pier) {
        self.landed = pier.claim(self.bytes.last_ref().chunk());
    }

    pub fn len(&self) -> usize {
        self.bytes.remaining()
    }

    pub fn into_bytes(mut self) -> Bytes {
        self.bytes.copy_to_bytes(self.len())
    }

    /// Whether it holds an event of this shape, and `plan` allows one so large.
    pub fn holds(&self, shape: &Shape, plan: &Plan) -> bool {
        let sizes = match &shape.body {
            Body::Whole(size) => (*size, *size),
            Body::Parts(parts) => (parts.iter().filter_map(|&(_, size)| size))
                .fold((0, 0), |(most, all): (usize, usize), n| {
                    (most.max(n), all.saturating_add(n))
                }),
        };
        shape.attributes <= 4 * attributes::MAX_SIZE
            && shape.queued < LONGEST
            && sizes.0 <= plan.max_body
            && shape.attributes.saturating_add(sizes.1) <= self.len()
    }

    /// Copies an event that it [holds](Self::holds) into `arena`, unless that is full.
    pub fn event(&mut self, shape: &Shape, arena: &Arena) -> Option<Event> {
        let attributes = self.buffer(shape.attributes, attributes::SLACK, arena)?;
        let (body, parts) = match &shape.body {
            Body::Whole(size) => (self.buffer(*size, 0, arena)?, None),
            Body::Parts(sizes) => {
                let (mut listed, mut outputs) = (Vec::new(), Vec::new());
                for &(head, size) in sizes {
                    let output = size.map_or(Some(None), |n| self.buffer(n, 0, arena).map(Some))?;
                    listed.push((head, output.as_ref().map(Buffer::range)));
                    outputs.extend(output);
                }
                (arena.copy(&tables::write_parts(listed.into_iter()), 0)?, Some(outputs.into()))
            }
        };
        Some(Event { parts, queued: shape.queued, ..Event::new(attributes, body, shape.timed) })
    }

    /// Its next bytes in `arena`, if it has so many and that has room. They are copied unless they landed there.
    pub fn buffer(&mut self, size: usize, slack: usize, arena: &Arena) -> Option<Buffer> {
        let is_next = slack == 0 && self.bytes.first_ref().is_empty();
        if let Some(landed) = self.landed.as_mut().filter(|it| is_next && it.arena() == arena) {
            let start = landed.len() - self.bytes.remaining();
            return landed
                .share(start..start.checked_add(size)?)
                .inspect(|_| self.bytes.advance(size));
        }
        let mut buffer = (size <= self.len()).then(|| arena.allocate(size + slack))??;
        while buffer.len() < size {
            let chunk = self.bytes.chunk();
            let count = chunk.len().min(size - buffer.len());
            assert!(buffer.append(&chunk[..count]), "the block was made for them");
            self.bytes.advance(count);
        }
        Some(buffer)
    }
}
