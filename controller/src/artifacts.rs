//! Uploaded files, each stored once under the digest of its content.

use std::io;
use std::path::PathBuf;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use sha2::{Digest as _, Sha256};
use tactus_model::{Digest, Problem, show_size};
use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::wire::MAX_ARTIFACT_SIZE;

/// A folder of artifacts.
#[derive(Debug, Clone)]
pub struct Artifacts {
    folder: PathBuf,
    /// Where an upload lies until it is whole. It is on the same file system.
    scratch: PathBuf,
}

impl Artifacts {
    /// Opens `folder`, or makes it.
    pub fn open(folder: PathBuf, scratch: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        Ok(Self { folder, scratch })
    }

    /// Where the content with this digest is, if it was uploaded.
    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub(crate) fn contains(&self, digest: &Digest) -> bool {
        self.path(digest).exists()
    }

    /// Stores `body` durably, if it has this digest.
    pub(crate) async fn store(&self, digest: &Digest, body: Body) -> Result<(), Problem> {
        let refuse = |detail: String| Problem::new(StatusCode::BAD_REQUEST, detail);
        let disk = |error: io::Error| {
            Problem::new(StatusCode::INSUFFICIENT_STORAGE, format!("cannot store a file: {error}"))
        };
        let (file, path) = NamedTempFile::new_in(&self.scratch).map_err(disk)?.into_parts();
        let (mut file, mut hash, mut size) = (File::from_std(file), Sha256::new(), 0);
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| refuse(format!("the upload broke off: {error}")))?;
            size += chunk.len();
            if size > MAX_ARTIFACT_SIZE {
                let detail = format!("a file may have up to {}", show_size(MAX_ARTIFACT_SIZE));
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
            hash.update(&chunk);
            file.write_all(&chunk).await.map_err(disk)?;
        }
        if Digest::from(<[u8; 32]>::from(hash.finalize())) != *digest {
            return Err(refuse("the file does not match its digest; did it change?".into()));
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
