//! Collecting a workflow's log on the main thread, so that no loop ever waits for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tactus_model::{Secrets, show_size};
use tactus_pool::Output;
use tactus_protocol::untag_line;
use tactus_sandbox::Sandbox;
use tactus_telemetry::Log;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, consume_budget, spawn_blocking};

use crate::hints;
use crate::remove::remove_tree;

/// A longer line is split.
const MAX_LINE: u64 = 32 << 10;
/// What a line costs against `log_rate` at least, as each takes the node about as long as that.
const MIN_LINE: usize = 128;
/// Notes beyond this many are dropped until the main thread has caught up.
const NOTES: usize = 256;
/// How many of a worker's errors are looked into. Each costs some calls on the file system.
const HINTS: usize = 16;

/// Who writes the lines about the sandbox. No stage's name has a bracket.
pub(crate) const SANDBOX: &str = "(sandbox)";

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

/// Writes one version's lines, and no secret.
#[derive(Clone)]
pub(crate) struct Pen {
    pub log: SharedLog,
    pub workflow: String,
    pub version: u64,
    pub secrets: Arc<Secrets>,
}

impl Pen {
    /// While it has `hints` left, it explains an error that `sandbox` may have caused.
    fn write(&self, author: &str, text: &str, sandbox: Option<&Sandbox>, hints: &mut usize) {
        let text = self.secrets.redact(text);
        let sandbox =
            sandbox.filter(|_| *hints > 0 && hints::is_suspect(&text)).inspect(|_| *hints -= 1);
        let hint = sandbox.and_then(|sandbox| hints::explain(&text, sandbox, &self.workflow));
        let mut log = self.log.lock();
        log.push(self.version, author.into(), text.into());
        hint.into_iter().for_each(|hint| log.push(self.version, SANDBOX.into(), hint));
    }
}

impl Journal {
    /// Also returns the future that does the writing. It ends when every copy of the journal has
    /// been dropped, and every worker that it heard of is gone.
    pub fn new(pen: Pen) -> (Self, impl Future<Output = ()>) {
        let (outputs, mut new_outputs) = mpsc::unbounded_channel::<Output>();
        let (notes, mut new_notes) = mpsc::channel::<(String, String)>(NOTES);
        let write = async move {
            let (mut readers, mut sandbox, mut hints) = (JoinSet::new(), None, HINTS);
            loop {
                tokio::select! {
                    Some(output) = new_outputs.recv() => {
                        sandbox = Some(output.sandbox.clone());
                        readers.spawn(read(output, pen.clone()));
                    }
                    Some((stage, text)) = new_notes.recv() => pen.write(&stage, &text, sandbox.as_deref(), &mut hints),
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

    /// For the warden, who may hold it a little longer than the version lasts.
    pub fn for_warden(&self) -> Arc<dyn Fn(String) + Send + Sync> {
        let notes = self.notes.downgrade();
        Arc::new(move |text| {
            drop(notes.upgrade().map(|notes| notes.try_send((SANDBOX.into(), text))));
        })
    }
}

async fn read(Output { pipe, author, scratch, sandbox, verdict }: Output, pen: Pen) {
    if let Ok(pipe) = pipe::Receiver::from_owned_fd(pipe) {
        let (mut pipe, mut bytes, mut hints) = (BufReader::new(pipe), Vec::new(), HINTS);
        let (rate, mut spent, mut since) = (sandbox.quota.log_rate, 0, Instant::now());
        while let Ok(1..) = (&mut pipe).take(MAX_LINE).read_until(b'\n', &mut bytes).await {
            let line = String::from_utf8_lossy(&bytes);
            let (bare, tagged) = untag_line(line.trim_end_matches(['\n', '\r']));
            let bare = (tagged.is_none() || !bare.is_empty()).then_some((&*author, bare));
            for (stage, text) in bare.into_iter().chain(tagged) {
                pen.write(&pen.secrets.redact(stage), text, Some(&sandbox), &mut hints);
            }
            if since.elapsed().as_secs() > 0 {
                (spent, since) = (0, Instant::now());
            }
            spent += bytes.len().max(MIN_LINE);
            if spent > rate {
                let why = format!(
                    "passed its limit of {} of log in a second; raise the stage's `log_rate`",
                    show_size(rate)
                );
                verdict.send_replace(Some(why));
            }
            bytes.clear();
            // A full buffer of short lines would otherwise keep the main thread to itself.
            consume_budget().await;
        }
    }
    let _ = spawn_blocking(move || remove_tree(&scratch)).await;
}
