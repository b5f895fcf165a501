//! The channel plugin for RDMA. Small frames are messages on a reliable connection, and a large payload is written by its
//! sender straight to where the receiving node wants it. Nothing is encrypted.

mod admission;
mod calls;
mod conversation;
mod line;
mod record;
pub mod verbs;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustc_hash::FxHashMap;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tactus_abi::raw::Adapter;
use tactus_abi::{Berth, End, Error, Frames, Node, Parts, Request};

use crate::calls::{Call, Calls, Stage};
use crate::conversation::Conversation;
use crate::line::Line;
use crate::record::Kind;
use crate::verbs::{Completion, Region};

/// What the node looks for.
#[expect(unsafe_code, reason = "it is found by its name")]
#[unsafe(export_name = "tactus_adapter")]
pub static ADAPTER: Adapter = Adapter::of_frames::<Rdma>();

/// Each line sends a message on each beat. Silence is counted in beats, so a thread that was stalled gives up on nobody.
const BEAT: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
const SILENT_BEATS: u32 = 5;

/// The bits of the descriptors.
const EVENTS: u32 = 1;
const BELL: u32 = 1 << 1;
const TIMER: u32 = 1 << 2;

struct Rdma {
    calls: Calls,
    to_dial: Vec<SocketAddr>,
    /// The node's regions, each registered once. It is empty for one that could not be.
    regions: FxHashMap<u64, Option<Region>>,
    timer: OwnedFd,
    /// Whether the bell will ring, and whether for any completion.
    armed: Option<bool>,
}

impl End for Rdma {
    fn open(request: &Request) -> Result<Self, Error> {
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        timerfd_settime(
            &timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: BEAT, it_value: BEAT },
        )?;
        let (to_dial, regions, armed) = Default::default();
        Ok(Self { calls: Calls::open(request)?, to_dial, regions, timer, armed })
    }

    fn address(&self) -> SocketAddr {
        self.calls.address
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.calls.port.descriptors().into_iter().chain([self.timer.as_fd()]).collect()
    }

    fn set_qos(&mut self, dscp: u8, _: u32) -> io::Result<()> {
        self.calls.tos = dscp << 2;
        Ok(())
    }

    fn poll(&mut self, readable: u32, node: &mut Node) -> bool {
        if readable & BELL != 0 {
            self.calls.port.hush();
            self.armed = None;
        }
        // What came before a connection ended is read before that is.
        let mut has_more = self.complete(node);
        if readable & EVENTS != 0 {
            while self.complete(node) {}
            while let Some(event) = self.calls.port.event() {
                self.calls.take(event, node);
            }
        }
        if readable & TIMER != 0 && rustix::io::read(&self.timer, &mut [0; 8]).is_ok() {
            self.beat(node);
        }
        self.to_dial.drain(..).for_each(|peer| self.calls.dial(peer, node));

        // A completion of our own is worth a wake-up only while something waits for its buffer.
        let is_waiting = self.flush(node);
        if !has_more && self.armed < Some(is_waiting) {
            self.calls.port.arm(is_waiting);
            // One that came just before that rings no bell.
            (self.armed, has_more) = (Some(is_waiting), true);
        }
        has_more
    }
}

impl Rdma {
    /// Takes a batch of completions, and says whether there may be more.
    fn complete(&mut self, node: &mut Node) -> bool {
        let mut space = [Completion::default(); 32];
        let count = self.calls.port.poll(&mut space).len();
        for &Completion { tag, len, is_sound } in &space[..count] {
            let serial = Line::serial_of(tag);
            let Some(index) = self.calls.all.iter().position(|call| call.line.serial == serial)
            else {
                continue;
            };
            if !is_sound || self.hear(index, tag, len as usize, node).is_none() {
                self.calls.hang_up(index, node);
            }
        }
        count == space.len()
    }

    fn hear(&mut self, index: usize, tag: u64, len: usize, node: &mut Node) -> Option<()> {
        let Calls { all, conversations, port, secret, .. } = &mut self.calls;
        let Call { line, peer, stage, silent } = &mut all[index];
        let mut expose = |berth: &Berth| {
            let (number, memory) = berth.region()?;
            Some(
                self.regions
                    .entry(number)
                    .or_insert_with(|| port.expose(memory).ok())
                    .as_ref()?
                    .key,
            )
        };
        line.complete(tag, len, |mut records| {
            *silent = 0;
            if let Stage::Answered(knock, answer) = stage {
                let (kind, proof, _) = record::read(&mut records)?;
                return (kind == Kind::Proof && secret.is_proof(knock, answer, proof))
                    .then_some(());
            }
            let conversation = conversations.get_mut(peer).filter(|_| *stage == Stage::Up)?;
            while !records.is_empty() {
                conversation.hear(record::read(&mut records)?, *peer, node, &mut expose)?;
            }
            Some(())
        })?;
        // Such a line has sent nothing, so that was its proof.
        if matches!(stage, Stage::Answered(..)) {
            self.calls.bring_up(index, node);
        }
        Some(())
    }

    fn beat(&mut self, node: &mut Node) {
        for index in (0..self.calls.all.len()).rev() {
            let call = &mut self.calls.all[index];
            (call.silent, call.line.is_due) = (call.silent + 1, true);
            if call.silent > SILENT_BEATS {
                self.calls.hang_up(index, node);
            }
        }
    }

    /// Posts all that it can, and says whether anything is left.
    fn flush(&mut self, node: &mut Node) -> bool {
        let mut is_waiting = false;
        for index in (0..self.calls.all.len()).rev() {
            let Call { line, peer, stage: Stage::Up, .. } = &mut self.calls.all[index] else {
                continue;
            };
            let conversation = self.calls.conversations.entry(*peer).or_default();
            match line.flush(conversation, node) {
                Ok(()) => is_waiting |= conversation.is_eager(),
                Err(_) => self.calls.hang_up(index, node),
            }
        }
        is_waiting
    }

    fn conversation(&mut self, peer: SocketAddr) -> &mut Conversation {
        self.calls.conversations.entry(peer).or_insert_with(|| {
            self.to_dial.push(peer);
            Conversation::default()
        })
    }
}

impl Frames for Rdma {
    fn connect(&mut self, peer: SocketAddr) {
        self.conversation(peer);
    }

    fn send_small<'a>(
        &mut self,
        peer: SocketAddr,
        head: &[u8],
        parts: impl Iterator<Item = &'a [u8]>,
    ) {
        self.conversation(peer)
            .say(Kind::Frame, head, |out| parts.for_each(|part| out.extend_from_slice(part)));
    }

    fn send_large(&mut self, peer: SocketAddr, head: &[u8], parts: Parts) {
        self.conversation(peer).send_large(head, parts);
    }

    fn forget(&mut self, region: u64) {
        self.regions.remove(&region);
    }
}
