//! Uploaded files, each stored once under the digest of its content.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::StatusCode;
use futures_util::{Stream, StreamExt};
use sha2::{Digest as _, Sha256};
use tactus_model::{Digest, Problem, show_size};
use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::wire::MAX_ARTIFACT_SIZE;

/// How long a file is kept for the deploy of a client that has uploaded it or asked for it.
const PROMISE: Duration = Duration::from_secs(3600);

/// A folder of artifacts.
#[derive(Debug, Clone)]
pub struct Artifacts {
    folder: PathBuf,
    /// Where an upload lies until it is whole. It is on the same file system.
    scratch: PathBuf,
    /// The files that clients count on, and until when.
    promised: Arc<Mutex<BTreeMap<Digest, Instant>>>,
}

impl Artifacts {
    /// Opens `folder`, or makes it.
    pub fn open(folder: PathBuf, scratch: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        Ok(Self { folder, scratch, promised: Arc::default() })
    }

    /// Where the content with this digest is, if it was uploaded.
    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    /// Whether it was.
    pub fn contains(&self, digest: &Digest) -> bool {
        self.path(digest).exists()
    }

    /// Keeps a file, once it is there, until it is [released](Self::release) or an hour has passed.
    pub(crate) fn promise(&self, digest: &Digest) {
        self.promised().insert(digest.clone(), Instant::now() + PROMISE);
    }

    /// Ends that promise, as a stored version now keeps the file.
    pub(crate) fn release(&self, digest: &Digest) {
        self.promised().remove(digest);
    }

    /// Deletes the files that are neither `needed` nor promised.
    pub(crate) fn collect(&self, needed: &BTreeSet<Digest>) -> io::Result<()> {
        self.promised().retain(|_, until| Instant::now() < *until);
        for entry in std::fs::read_dir(&self.folder)? {
            let Ok(digest) = Digest::try_from(entry?.file_name().to_string_lossy().into_owned())
            else {
                continue;
            };
            // Under the lock, so that no client is told of a file that is about to go.
            let promised = self.promised();
            if !needed.contains(&digest) && !promised.contains_key(&digest) {
                std::fs::remove_file(self.path(&digest))?;
            }
        }
        Ok(())
    }

    fn promised(&self) -> MutexGuard<'_, BTreeMap<Digest, Instant>> {
        self.promised.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores `chunks` durably, if together they have this digest.
    pub async fn store(
        &self,
        digest: &Digest,
        chunks: impl Stream<Item = Result<Bytes, Problem>>,
    ) -> Result<(), Problem> {
        let disk = |error: io::Error| {
            Problem::new(StatusCode::INSUFFICIENT_STORAGE, format!("cannot store a file: {error}"))
        };
        let (file, path) = NamedTempFile::new_in(&self.scratch).map_err(disk)?.into_parts();
        let (mut file, mut hash, mut size) = (File::from_std(file), Sha256::new(), 0);
        let mut chunks = pin!(chunks);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk?;
            size += chunk.len();
            if size > MAX_ARTIFACT_SIZE {
                let detail = format!("a file may have up to {}", show_size(MAX_ARTIFACT_SIZE));
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
            hash.update(&chunk);
            file.write_all(&chunk).await.map_err(disk)?;
        }
        if Digest::from(<[u8; 32]>::from(hash.finalize())) != *digest {
            let detail = "the file does not match its digest; did it change?";
            return Err(Problem::new(StatusCode::BAD_REQUEST, detail));
        }
        let commit = async {
            // `sync_all` alone would not report a write that failed in the background.
            file.flush().await?;
            file.sync_all().await?;
            path.persist(self.path(digest))?;
            File::open(&self.folder).await?.sync_all().await
        };
        commit.await.map_err(disk)
    }
}
