//! A workflow's versions and files, in sealed chunks.
//!
//! A blob is written for one revision of one workflow, and later revisions may go on naming it.
//! Once a revision has dropped it, none names it again. So what a revision does not name, and was
//! not written for a later one, can be deleted without asking any node or any clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_nats::jetstream::stream::{Config, Stream};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tactus_controller::{Artifacts, History};
use tactus_model::{Digest, Problem};
use tactus_nats::Nats;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::broken;
use crate::ledger::read;
use crate::seal::Seal;

const STREAM: &str = "TACTUS_FILES";
const PREFIX: &str = "tactus.control.files.";

/// Small enough to cross a slow link before a request times out.
const CHUNK: usize = 128 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Blob {
    /// `WORKFLOW.REVISION.RANDOM`.
    name: String,
    /// The sequence number of its first chunk.
    first: u64,
    chunks: u64,
}

impl Blob {
    fn subject(&self) -> String {
        format!("{PREFIX}{}", self.name)
    }

    fn place(&self, chunk: u64) -> Vec<u8> {
        format!("{} {chunk}", self.subject()).into()
    }
}

/// All that the cluster keeps of one workflow.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub history: History,
    files: BTreeMap<Digest, Blob>,
}

/// A manifest that has been written, and that the ledger may or may not come to name.
pub(crate) struct Draft {
    pub manifest: Blob,
    /// The subjects of all its blobs.
    subjects: BTreeSet<String>,
    /// Those of them that no earlier manifest has.
    written: Vec<String>,
}

pub(crate) struct Blobs {
    pub nats: Nats,
    pub seal: Arc<Seal>,
    pub artifacts: Artifacts,
}

impl Blobs {
    /// Writes `history` for a revision, with those of its files that the manifest `base` lacks.
    pub async fn draft(
        &self,
        (workflow, revision): (&str, u64),
        history: &History,
        base: Option<&Blob>,
    ) -> Result<Draft, Problem> {
        let subjects = vec![format!("{PREFIX}>")];
        self.nats.stream(Config { name: STREAM.into(), subjects, ..Config::default() }).await?;
        let mut stored = BTreeMap::new();
        if let Some(base) = base {
            match self.manifest(base).await {
                Ok(base) => stored = base.files,
                Err(why) if why.status == StatusCode::GONE => {}
                Err(why) => return Err(why),
            }
        }
        let folder = format!("{workflow}.{revision}");
        let (mut files, mut written) = (BTreeMap::new(), Vec::new());
        for digest in history.digests() {
            let blob = match stored.remove(digest) {
                Some(blob) => blob,
                // A file that is lost spoils its own version, and must not hold up the next.
                None if !self.artifacts.contains(digest) => continue,
                None => {
                    let file = File::open(self.artifacts.path(digest)).await.map_err(broken)?;
                    let blob = self.write(&folder, file).await?;
                    written.push(blob.subject());
                    blob
                }
            };
            files.insert(digest.clone(), blob);
        }
        let mut subjects: BTreeSet<_> = files.values().map(Blob::subject).collect();
        let json = serde_json::to_vec(&Manifest { history: history.clone(), files });
        let manifest = self.write(&folder, &*json.map_err(broken)?).await?;
        subjects.insert(manifest.subject());
        written.push(manifest.subject());
        Ok(Draft { manifest, subjects, written })
    }

    pub async fn manifest(&self, blob: &Blob) -> Result<Manifest, Problem> {
        let chunks: Vec<_> = self.chunks(blob).try_collect().await?;
        serde_json::from_slice(&chunks.concat()).map_err(broken)
    }

    /// Reads a manifest, and those of its files that this node lacks.
    pub async fn fetch(&self, blob: &Blob) -> Result<History, Problem> {
        let Manifest { history, files } = self.manifest(blob).await?;
        for (digest, blob) in &files {
            if !self.artifacts.contains(digest) {
                self.artifacts.store(digest, self.chunks(blob)).await?;
            }
        }
        Ok(history)
    }

    /// Deletes what a revision that has been committed as `kept` has no use for. What this misses,
    /// or a controller that died has left, goes with the workflow's next change.
    pub async fn sweep(&self, (workflow, revision): (&str, u64), kept: Option<&Draft>) {
        let folder = format!("{PREFIX}{workflow}.");
        let Ok(stream) = self.stream().await else { return };
        let list = async {
            stream.info_with_subjects(format!("{folder}>")).await?.try_collect::<Vec<_>>().await
        };
        let is_useless = |subject: &String| {
            let written_for = (subject.strip_prefix(&folder))
                .and_then(|rest| rest.split('.').next()?.parse::<u64>().ok());
            written_for.is_some_and(|written_for| written_for <= revision)
                && !kept.is_some_and(|kept| kept.subjects.contains(subject))
        };
        let all = self.nats.call(list).await.unwrap_or_default();
        self.delete(all.into_iter().map(|(subject, _)| subject).filter(is_useless).collect()).await;
    }

    /// Deletes what was written for a draft that will never be committed.
    pub async fn discard(&self, draft: Draft) {
        self.delete(draft.written).await;
    }

    async fn delete(&self, subjects: Vec<String>) {
        for subject in subjects {
            if self.nats.delete_subject(STREAM, &subject).await.is_err() {
                break;
            }
        }
    }

    async fn write(&self, folder: &str, mut from: impl AsyncRead + Unpin) -> Result<Blob, Problem> {
        let name = format!("{folder}.{:016x}", rand::random::<u64>());
        let mut blob = Blob { name, first: 0, chunks: 0 };
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            if (&mut from).take(CHUNK as u64).read_to_end(&mut chunk).await.map_err(broken)? == 0 {
                return Ok(blob);
            }
            let sealed = self.seal.seal_bytes(&blob.place(blob.chunks), chunk);
            let publish =
                async { self.nats.jetstream.publish(blob.subject(), sealed).await?.await };
            let sequence = self.nats.call(publish).await?.sequence;
            if blob.chunks == 0 {
                blob.first = sequence;
            }
            blob.chunks += 1;
        }
    }

    fn chunks(&self, blob: &Blob) -> impl stream::Stream<Item = Result<Bytes, Problem>> {
        stream::try_unfold((0, blob.first), move |(chunk, sequence)| async move {
            if chunk == blob.chunks {
                return Ok(None);
            }
            let message =
                read(&self.nats, &self.stream().await?, &blob.subject(), sequence).await?;
            let next = message.and_then(|message| {
                let bytes = self.seal.open_bytes(&blob.place(chunk), &message.payload)?;
                Some((bytes.into(), (chunk + 1, message.sequence + 1)))
            });
            let detail = || format!("the file {} in NATS is missing or damaged", blob.name);
            next.map(Some).ok_or_else(|| Problem::new(StatusCode::GONE, detail()))
        })
    }

    async fn stream(&self) -> Result<Stream<()>, Problem> {
        self.nats.jetstream.get_stream_no_info(STREAM).await.map_err(broken)
    }
}
