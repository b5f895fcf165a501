//! One way to time every layer of every adapter: a server returns each packet, and the other end keeps some in flight.
//!
//! Each program takes `serve|measure ADAPTER OURS.toml THEIRS.toml`, which are the node files of the two hosts.

mod bare;

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use tactus_abi::Request;
use tactus_model::{ChannelSettings, NodeFile};
use tokio::runtime::{Builder, LocalOptions};

pub use crate::bare::{Framer, Sleeper};

/// Round trips have one small packet in flight, and throughput this many large ones.
const SMALL: usize = 64;
/// Their size.
pub const LARGE: usize = 1200;
/// Their number.
pub const WINDOW: usize = 32;
/// What every packet holds the start of.
pub static PAYLOAD: [u8; LARGE] = [7; _];
/// How long a [`Player`] waits at most.
pub const PATIENCE: Duration = Duration::from_millis(100);

const TIMED: Duration = Duration::from_secs(1);
/// After this long with no packet, those in flight are taken for lost; and after the second, the other end for gone.
const LOST: Duration = Duration::from_millis(500);
const GONE: Duration = Duration::from_secs(20);

/// One end of some layer.
#[expect(async_fn_in_trait, reason = "it stays on its thread")]
pub trait Player {
    /// Sends up to a [window](WINDOW) of packets to the other end.
    async fn send(&mut self, count: usize, size: usize);
    /// Waits for packets, and says how many came and the size of the last. It may give up after its [patience](PATIENCE).
    async fn receive(&mut self) -> (usize, usize);
}

/// Reads a node file, and the key that it names.
pub fn node_file(path: &str) -> Result<(NodeFile, Vec<u8>)> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let file = NodeFile::parse(&text, None).with_context(|| format!("in {path}"))?;
    let key = Path::new(path)
        .with_file_name("")
        .join(&file.cluster.as_ref().context("no [cluster]")?.key_file);
    Ok((file, fs::read(key).unwrap_or_default().trim_ascii().into()))
}

/// Runs a program's work on a loop like a class's.
pub fn on_a_loop<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?.block_on(work)
}

/// What the command line asks for.
pub struct Court {
    is_server: bool,
    /// With only the channel that is to be timed.
    pub ours: NodeFile,
    /// Likewise.
    pub theirs: NodeFile,
    /// The cluster's.
    pub key: Vec<u8>,
}

impl Court {
    /// From the last four arguments.
    pub fn from_arguments() -> Result<Self> {
        let [.., role, adapter, ours, theirs] = &Vec::from_iter(env::args())[..] else {
            bail!("give serve|measure ADAPTER OURS.toml THEIRS.toml");
        };
        let ((mut ours, key), (mut theirs, _)) = (node_file(ours)?, node_file(theirs)?);
        for file in [&mut ours, &mut theirs] {
            file.channels.retain(|channel| channel.adapter.name() == adapter);
            ensure!(!file.channels.is_empty(), "a node file has no `{adapter}` channel");
        }
        Ok(Self { is_server: role == "serve", ours, theirs, key })
    }

    /// Our channel.
    pub fn channel(&self) -> &ChannelSettings {
        &self.ours.channels[0]
    }

    /// Where the other end listens.
    pub fn peer(&self) -> SocketAddr {
        self.theirs.channels[0].listen
    }

    /// What its plugin would be asked.
    pub fn request(&self) -> Request {
        Request {
            address: self.channel().listen,
            settings: self.channel().settings.clone(),
            secret: [0; 32],
        }
    }

    /// Whether this end returns the packets.
    pub fn is_server(&self) -> bool {
        self.is_server
    }

    /// Serves, or prints the figures as JSON.
    pub async fn play(&self, mut player: impl Player) -> Result<()> {
        if self.is_server {
            println!("ready");
            let mut heard = Instant::now();
            while heard.elapsed() < GONE {
                if let (count @ 1.., size) = player.receive().await {
                    for first in (0..count).step_by(WINDOW) {
                        player.send(WINDOW.min(count - first), size).await;
                    }
                    heard = Instant::now();
                }
            }
            return Ok(());
        }
        exchange(&mut player, 1, SMALL, TIMED / 5).await?;
        let (mut trips, _) = exchange(&mut player, 1, SMALL, TIMED).await?;
        trips.sort();
        let (times, count) = exchange(&mut player, WINDOW, LARGE, TIMED).await?;
        let (trip, rate) =
            (trips[trips.len() / 2], count as f64 / times.iter().sum::<Duration>().as_secs_f64());
        println!(
            r#"{{"round_trip_us": {}, "packets_per_second": {rate}, "bytes": {LARGE}}}"#,
            trip.as_secs_f64() * 1e6
        );
        Ok(())
    }
}

/// Keeps `window` packets in flight for a time. It returns the gaps between arrivals, and how many packets came.
async fn exchange(
    player: &mut impl Player,
    window: usize,
    size: usize,
    time: Duration,
) -> Result<(Vec<Duration>, usize)> {
    let (mut gaps, mut total, mut out) = (Vec::with_capacity(1 << 20), 0, 0);
    let (mut began, mut last, mut sent) = (None, Instant::now(), Instant::now());
    loop {
        let is_over = began.is_some_and(|began| last >= began + time);
        if out < window && !is_over {
            player.send(window - out, size).await;
            (out, sent) = (window, last);
        } else if out == 0 {
            return Ok((gaps, total));
        }
        let ((count, _), now) = (player.receive().await, Instant::now());
        if count > 0 {
            // The first may have waited for a connection.
            if began.is_some() {
                gaps.push(now - last);
                total += count;
            }
            (began, last, out) = (began.or(Some(now)), now, out.saturating_sub(count));
        } else if now > sent.max(last) + LOST {
            ensure!(now < last + GONE, "the other end does not answer");
            player.send(1, size).await;
            (out, sent) = (1, now);
        }
    }
}
