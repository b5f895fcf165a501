//! Sending what stdin says, and printing what comes.
//!
//! | It reads | And then |
//! |---|---|
//! | `send COUNT SIZE...` | Sends numbered frames, whose sizes take turns. |
//! | `connect` | Dials until the peer is up. |
//! | `lane` | Prints `lane ADAPTER`: the one that its frames take. |
//! | `held` | Prints `held COUNT`: the payloads that the channel still has. |
//! | `stall` | Prints `stalled`, and does nothing until the next line. |
//!
//! It prints `ready`, `up`, `down`, and `frame NUMBER SIZE` for a frame whose bytes are right.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use tactus_adapters::Wiring;
use tactus_link::{Arrival, Berth, Landing};
use tactus_model::NodeFile;
use tokio::sync::mpsc;

/// Bytes that count how many like them are left.
struct Counted<T>(T, #[expect(dead_code, reason = "it is only held")] Arc<()>);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Counted<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// It has room for every other frame, so that both ways are tried.
#[derive(Default)]
struct Fickle(Cell<u64>);

impl Landing for Fickle {
    fn berth(&self, _: &[u8], len: usize) -> Option<Berth> {
        self.0.update(|asked| asked + 1);
        let (region, alive) = (self.0.get(), Arc::default());
        let lease = Arc::downgrade(&alive);
        (region % 2 == 1).then(|| Berth {
            bytes: Bytes::from_owner(Counted(vec![0; len], alive)),
            region,
            capacity: len,
            lease,
        })
    }
}

pub async fn run(wiring: Wiring, theirs: &NodeFile, wish: u8) -> Result<()> {
    // A block of prime length, so that a chunk out of place shows.
    let block = Vec::from_iter(
        (1..=65_521u64).map(|n| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8),
    );
    let noise = Bytes::from(block.repeat(258));
    let body = |number: usize, size: usize| noise.slice(number % block.len()..).slice(..size);

    let (bond, peer) = crate::bond(&wiring, theirs, Rc::<Fickle>::default())?;
    let (typed, mut lines) = mpsc::unbounded_channel();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| typed.send(line))
    });
    let (mut arrivals, mut next, held) = (Vec::new(), 0usize, Arc::new(()));
    let (mut is_up, mut insists) = (false, false);
    println!("ready");
    loop {
        let line = tokio::select! {
            () = poll_fn(|cx| bond.poll(cx, &mut arrivals)) => String::new(),
            line = lines.recv() => line.context("stdin has ended")?,
        };
        match &Vec::from_iter(line.split_whitespace())[..] {
            [] => {}
            ["send", count, sizes @ ..] => {
                for size in sizes.iter().cycle().take(count.parse()?) {
                    let body = Bytes::from_owner(Counted(body(next, size.parse()?), held.clone()));
                    let third = body.len() / 3;
                    bond.send(
                        peer,
                        wish,
                        &next.to_be_bytes(),
                        &[body.slice(..third), Bytes::new(), body.slice(third..)],
                    );
                    next += 1;
                }
            }
            ["connect"] => {
                // The peer may have dialled first, and then no `up` is to come.
                insists = !is_up;
                bond.connect(peer);
            }
            ["lane"] => {
                let lane = bond
                    .lane(peer, wish)
                    .map(|(channel, _)| wiring.file.channels[channel].adapter.name());
                println!("lane {}", lane.unwrap_or("none"));
            }
            ["held"] => println!("held {}", Arc::strong_count(&held) - 1),
            ["stall"] => {
                println!("stalled");
                thread::scope(|scope| _ = scope.spawn(|| lines.blocking_recv()));
            }
            _ => bail!("no such command: {line}"),
        }
        for arrival in arrivals.drain(..) {
            match arrival {
                Arrival::Up(_) => {
                    (is_up, insists) = (true, false);
                    println!("up");
                }
                Arrival::Down(_) if insists => bond.connect(peer),
                Arrival::Down(_) => {
                    is_up = false;
                    println!("down");
                }
                Arrival::Frame { head, mut payload, .. } => {
                    let (number, size) =
                        (usize::from_be_bytes(head[..].try_into()?), payload.len());
                    ensure!(
                        payload.copy_to_bytes(size) == body(number, size),
                        "frame {number} has changed"
                    );
                    println!("frame {number} {size}");
                }
            }
        }
    }
}
