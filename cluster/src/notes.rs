//! The file in which a node notes which records its replica holds, and who the other nodes are.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tactus_controller::replace_file;
use tactus_model::Problem;
use tokio::task::spawn_blocking;

use crate::ledger::FORMAT;
use crate::record::{Key, Mark, Seat};
use crate::{broken, lock};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Sheet {
    format: u64,
    /// That of the cluster's key.
    fingerprint: String,
    marks: BTreeMap<Key, Mark>,
    seats: BTreeMap<String, Seat>,
}

/// A mark is noted after the replica has changed, so a crash between the two only repeats a step.
pub(crate) struct Notes {
    path: PathBuf,
    sheet: Mutex<Sheet>,
    writing: tokio::sync::Mutex<()>,
}

impl Notes {
    /// Those of another cluster count as none.
    pub fn open(path: PathBuf, fingerprint: &str) -> Result<Self> {
        let blank = Sheet { format: FORMAT, fingerprint: fingerprint.into(), ..Sheet::default() };
        let sheet = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => blank,
            json => {
                let sheet: Sheet = serde_json::from_slice(&json?)?;
                let format = sheet.format;
                ensure!(format == FORMAT, "it has format {format}, from a newer Tactus; upgrade");
                if sheet.fingerprint == fingerprint { sheet } else { blank }
            }
        };
        Ok(Self { path, sheet: sheet.into(), writing: Default::default() })
    }

    /// Whether the node has yet to follow any record.
    pub fn is_blank(&self) -> bool {
        lock(&self.sheet).marks.is_empty()
    }

    pub fn mark(&self, key: &Key) -> Mark {
        lock(&self.sheet).marks.get(key).copied().unwrap_or_default()
    }

    pub fn marks(&self) -> BTreeMap<Key, Mark> {
        lock(&self.sheet).marks.clone()
    }

    pub fn seat(&self, node: &str) -> Option<Seat> {
        lock(&self.sheet).seats.get(node).cloned()
    }

    pub fn seats(&self) -> Vec<Seat> {
        lock(&self.sheet).seats.values().cloned().collect()
    }

    pub fn note(&self, key: Key, mark: Mark) {
        lock(&self.sheet).marks.insert(key, mark);
    }

    pub fn note_seat(&self, node: &str, mark: Mark, seat: Option<Seat>) {
        let mut sheet = lock(&self.sheet);
        sheet.marks.insert(Key::Node(node.into()), mark);
        sheet.seats.remove(node);
        sheet.seats.extend(seat.map(|seat| (node.into(), seat)));
    }

    pub async fn save(&self) -> Result<(), Problem> {
        let _alone = self.writing.lock().await;
        let json = serde_json::to_vec(&*lock(&self.sheet)).map_err(broken)?;
        let path = self.path.clone();
        let written = spawn_blocking(move || replace_file(&path, &json)).await.map_err(broken)?;
        written.map_err(|error| broken(format!("cannot write {}: {error}", self.path.display())))
    }
}
