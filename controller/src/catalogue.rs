//! The recent versions of every workflow, in an embedded transactional store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use anyhow::{Context, Result, ensure};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tactus_model::{Digest, Version};

use crate::{Deployed, History, Release};

/// The layout of the tables below and of the JSON in them.
const FORMAT: u64 = 1;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A workflow's name and a number, to that [`Version`] as JSON.
const VERSIONS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("versions");
/// A workflow's name, to the number of the version that should serve.
const CURRENT: TableDefinition<&str, u64> = TableDefinition::new("current");
/// A workflow's name, to the number and the percentage of its canary.
const CANARIES: TableDefinition<&str, (u64, u8)> = TableDefinition::new("canaries");
/// A workflow's name, to the highest number that any of its versions has had.
const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");

/// The store, with the current versions in memory. Its writes block until they are on disk.
pub struct Catalogue {
    database: Database,
    current: RwLock<BTreeMap<String, Release>>,
}

impl Catalogue {
    /// Opens the store, or makes an empty one.
    pub fn open(path: &Path) -> Result<Self> {
        let database = Database::builder().set_cache_size(1 << 20).create(path)?;
        let mut names = Vec::new();
        let transaction = database.begin_write()?;
        {
            let mut meta = transaction.open_table(META)?;
            let format = meta.insert("format", FORMAT)?.map_or(FORMAT, |stored| stored.value());
            ensure!(format == FORMAT, "it has format {format}, from a newer Tactus; upgrade");
            transaction.open_table(VERSIONS)?;
            transaction.open_table(CANARIES)?;
            transaction.open_table(NUMBERS)?;
            for entry in transaction.open_table(CURRENT)?.iter()? {
                names.push(entry?.0.value().to_owned());
            }
        }
        transaction.commit()?;
        let catalogue = Self { database, current: RwLock::default() };
        let load = |name: String| {
            let release = catalogue.history(&name)?.context("no version")?.release(&[])?;
            Ok((name, release))
        };
        let current = names.into_iter().map(load).collect::<Result<_>>()?;
        Ok(Self { current: RwLock::new(current), ..catalogue })
    }

    /// What should serve as `name`.
    pub fn current(&self, name: &str) -> Option<Release> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// What should serve of every workflow, by name.
    pub fn all(&self) -> Vec<Release> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// All that is kept of `name`.
    pub fn history(&self, name: &str) -> Result<Option<History>> {
        let transaction = self.database.begin_read()?;
        let stable = transaction.open_table(CURRENT)?.get(name)?.map(|number| number.value());
        let Some(stable) = stable else { return Ok(None) };
        let mut versions = Vec::new();
        let table = transaction.open_table(VERSIONS)?;
        for entry in table.range((name, 0)..=(name, u64::MAX))? {
            versions.push(serde_json::from_slice(entry?.1.value())?);
        }
        let canary = transaction.open_table(CANARIES)?.get(name)?.map(|canary| canary.value());
        let highest = transaction.open_table(NUMBERS)?.get(name)?.map(|number| number.value());
        Ok(Some(History { versions, stable, canary, highest: highest.unwrap_or(stable) }))
    }

    /// The files of all the versions that are kept.
    pub(crate) fn digests(&self) -> Result<BTreeSet<Digest>> {
        let mut digests = BTreeSet::new();
        for entry in self.database.begin_read()?.open_table(VERSIONS)?.iter()? {
            let version: Version = serde_json::from_slice(entry?.1.value())?;
            digests.extend(version.bundle.files.into_values().map(|file| file.digest));
        }
        Ok(digests)
    }

    /// Replaces all that is kept of `name`. One of its versions may have been `prepared`.
    pub(crate) fn set(
        &self,
        name: &str,
        history: Option<&History>,
        prepared: Option<&Deployed>,
    ) -> Result<()> {
        let old = self.current(name);
        let at_hand: Vec<_> = old.iter().flat_map(Release::versions).chain(prepared).collect();
        let release = history.map(|history| history.release(&at_hand)).transpose()?;
        let transaction = self.database.begin_write()?;
        {
            let mut versions = transaction.open_table(VERSIONS)?;
            let mut current = transaction.open_table(CURRENT)?;
            let mut canaries = transaction.open_table(CANARIES)?;
            let mut numbers = transaction.open_table(NUMBERS)?;
            versions.retain_in((name, 0)..=(name, u64::MAX), |_, _| false)?;
            current.remove(name)?;
            canaries.remove(name)?;
            numbers.remove(name)?;
            if let Some(history) = history {
                for version in &history.versions {
                    versions.insert((name, version.number), &*serde_json::to_vec(version)?)?;
                }
                current.insert(name, history.stable)?;
                numbers.insert(name, history.highest)?;
                if let Some(canary) = history.canary {
                    canaries.insert(name, canary)?;
                }
            }
        }
        transaction.commit()?;
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        match release {
            Some(release) => current.insert(name.into(), release),
            None => current.remove(name),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_version_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("catalogue");
        let catalogue = Catalogue::open(&path).unwrap();
        let transaction = catalogue.database.begin_write().unwrap();
        transaction.open_table(META).unwrap().insert("format", FORMAT + 1).unwrap();
        transaction.commit().unwrap();
        drop(catalogue);
        for _ in 0..2 {
            assert!(Catalogue::open(&path).err().unwrap().to_string().contains("newer Tactus"));
        }
    }
}
