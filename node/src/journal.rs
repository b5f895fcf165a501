//! Collecting a workflow's log on the main thread, so that no loop ever waits for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tactus_pool::Output;
use tactus_protocol::untag_line;
use tactus_telemetry::Log;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use crate::unpack;

/// A longer line is split.
const MAX_LINE: u64 = 32 << 10;
/// Notes beyond this many are dropped until the main thread has caught up.
const NOTES: usize = 256;

/// The log of a workflow, across its versions.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedLog(Arc<Mutex<Log>>);

impl SharedLog {
    pub fn lock(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How the loop of one version writes to that log.
#[derive(Debug, Clone)]
pub(crate) struct Journal {
    outputs: mpsc::UnboundedSender<Output>,
    notes: mpsc::Sender<(String, String)>,
}

impl Journal {
    /// Also returns the future that does the writing. It ends when every copy of the journal has
    /// been dropped, and every worker that it heard of is gone.
    pub fn new(log: SharedLog, version: u64) -> (Self, impl Future<Output = ()>) {
        let (outputs, mut new_outputs) = mpsc::unbounded_channel();
        let (notes, mut new_notes) = mpsc::channel(NOTES);
        let write = async move {
            let mut readers = JoinSet::new();
            loop {
                tokio::select! {
                    Some(output) = new_outputs.recv() => {
                        readers.spawn(read(output, log.clone(), version));
                    }
                    Some((stage, text)) = new_notes.recv() => log.lock().push(version, stage, text),
                    Some(_) = readers.join_next() => {}
                    else => break,
                }
            }
        };
        (Self { outputs, notes }, write)
    }

    /// Has a new worker's output read.
    pub fn listen(&self, output: Output) {
        // The writer outlives every journal, unless the node is exiting.
        let _ = self.outputs.send(output);
    }

    /// Adds a line of the node's own.
    pub fn note(&self, stage: &str, text: String) {
        let _ = self.notes.try_send((stage.to_owned(), text));
    }
}

async fn read(Output { pipe, author, scratch }: Output, log: SharedLog, version: u64) {
    if let Ok(pipe) = pipe::Receiver::from_owned_fd(pipe) {
        let (mut pipe, mut bytes) = (BufReader::new(pipe), Vec::new());
        while let Ok(1..) = (&mut pipe).take(MAX_LINE).read_until(b'\n', &mut bytes).await {
            let line = String::from_utf8_lossy(&bytes);
            let (bare, tagged) = untag_line(line.trim_end_matches(['\n', '\r']));
            let bare = (tagged.is_none() || !bare.is_empty()).then_some((&*author, bare));
            for (stage, text) in bare.into_iter().chain(tagged) {
                log.lock().push(version, stage.to_owned(), text.to_owned());
            }
            bytes.clear();
        }
    }
    let _ = spawn_blocking(move || unpack::remove(&scratch)).await;
}
