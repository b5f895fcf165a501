//! The recent versions of every workflow, in an embedded transactional store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result, ensure};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tactus_model::{Digest, Plan, Version};

/// The layout of the tables below and of the JSON in them.
const FORMAT: u64 = 1;

/// How many versions before the one that serves are kept for a rollback.
const HISTORY: usize = 10;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A workflow's name and a number, to that [`Version`] as JSON. Those before the current one have
/// all served, and were not rolled back.
const VERSIONS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("versions");
/// A workflow's name, to the number of the version that should serve.
const CURRENT: TableDefinition<&str, u64> = TableDefinition::new("current");
/// A workflow's name, to the number and the percentage of its canary.
const CANARIES: TableDefinition<&str, (u64, u8)> = TableDefinition::new("canaries");
/// A workflow's name, to the highest number that any of its versions has had.
const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");

/// A version with the plan that its file gives.
#[derive(Debug, Clone)]
pub struct Deployed {
    /// As it is stored.
    pub version: Arc<Version>,
    /// As it runs.
    pub plan: Arc<Plan>,
}

/// The versions of a workflow that should serve.
#[derive(Debug, Clone)]
pub struct Release {
    /// It gets all events that the canary does not.
    pub stable: Deployed,
    /// A newer one, and the percentage of events that it gets.
    pub canary: Option<(Deployed, u8)>,
}

impl Release {
    pub(crate) fn alone(stable: Deployed) -> Self {
        Self { stable, canary: None }
    }

    /// Both.
    pub fn versions(&self) -> impl Iterator<Item = &Deployed> {
        [&self.stable].into_iter().chain(self.canary.iter().map(|(canary, _)| canary))
    }
}

/// The store, with the current versions in memory. Its writes block until they are on disk.
pub struct Catalogue {
    database: Database,
    current: RwLock<BTreeMap<String, Release>>,
}

impl Catalogue {
    /// Opens the store, or makes an empty one.
    pub fn open(path: &Path) -> Result<Self> {
        let database = Database::builder().set_cache_size(1 << 20).create(path)?;
        let mut current = BTreeMap::new();
        let transaction = database.begin_write()?;
        {
            let mut meta = transaction.open_table(META)?;
            let format = meta.insert("format", FORMAT)?.map_or(FORMAT, |stored| stored.value());
            ensure!(format == FORMAT, "it has format {format}, from a newer Tactus; upgrade");
            let (versions, canaries) =
                (transaction.open_table(VERSIONS)?, transaction.open_table(CANARIES)?);
            transaction.open_table(NUMBERS)?;
            for entry in transaction.open_table(CURRENT)?.iter()? {
                let (name, number) = entry?;
                let load = |number| {
                    load(versions.get((name.value(), number))?.context("no version")?.value())
                };
                let canary = canaries.get(name.value())?.map(|canary| canary.value());
                let canary = canary
                    .map(|(number, percent)| load(number).map(|one| (one, percent)))
                    .transpose()?;
                current.insert(
                    name.value().to_owned(),
                    Release { stable: load(number.value())?, canary },
                );
            }
        }
        transaction.commit()?;
        Ok(Self { database, current: RwLock::new(current) })
    }

    /// What should serve as `name`.
    pub fn current(&self, name: &str) -> Option<Release> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// What should serve of every workflow, by name.
    pub fn all(&self) -> Vec<Release> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// The number for a new version. None is used twice, even after a rollback.
    pub(crate) fn next_number(&self, name: &str) -> Result<u64> {
        let highest = self
            .database
            .begin_read()?
            .open_table(NUMBERS)?
            .get(name)?
            .map(|number| number.value());
        let serving = self.current(name).map(|release| release.stable.version.number);
        Ok(highest.max(serving).unwrap_or(0) + 1)
    }

    /// The version that served before the version `number` did.
    pub(crate) fn before(&self, name: &str, number: u64) -> Result<Option<Deployed>> {
        let versions = self.database.begin_read()?.open_table(VERSIONS)?;
        let last = versions.range((name, 0)..(name, number))?.next_back().transpose()?;
        last.map(|(_, json)| load(json.value())).transpose()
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

    /// Makes `release` what should serve, and forgets the versions that no rollback could reach.
    pub(crate) fn set(&self, release: Release) -> Result<()> {
        let (name, stable) = (release.stable.plan.name.clone(), release.stable.version.number);
        let old_canary =
            self.current(&name).and_then(|old| old.canary).map(|(old, _)| old.version.number);
        let highest = release
            .versions()
            .map(|one| one.version.number)
            .fold(self.next_number(&name)? - 1, u64::max);
        let transaction = self.database.begin_write()?;
        {
            let mut versions = transaction.open_table(VERSIONS)?;
            versions.retain_in((&*name, stable)..=(&*name, u64::MAX), |_, _| false)?;
            if let Some(number) = old_canary {
                versions.remove((&*name, number))?;
            }
            let too_old =
                versions.range((&*name, 0)..(&*name, stable))?.nth_back(HISTORY).transpose()?;
            if let Some(number) = too_old.map(|(key, _)| key.value().1) {
                versions.retain_in((&*name, 0)..=(&*name, number), |_, _| false)?;
            }
            for Deployed { version, .. } in release.versions() {
                versions.insert((&*name, version.number), &*serde_json::to_vec(version)?)?;
            }
            let mut canaries = transaction.open_table(CANARIES)?;
            match &release.canary {
                Some((canary, percent)) => {
                    canaries.insert(&*name, (canary.version.number, *percent))?
                }
                None => canaries.remove(&*name)?,
            };
        }
        transaction.open_table(CURRENT)?.insert(&*name, stable)?;
        transaction.open_table(NUMBERS)?.insert(&*name, highest)?;
        transaction.commit()?;
        self.current.write().unwrap_or_else(PoisonError::into_inner).insert(name, release);
        Ok(())
    }

    /// Forgets a workflow and all its versions.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let transaction = self.database.begin_write()?;
        transaction.open_table(VERSIONS)?.retain_in((name, 0)..=(name, u64::MAX), |_, _| false)?;
        transaction.open_table(CURRENT)?.remove(name)?;
        transaction.open_table(CANARIES)?.remove(name)?;
        transaction.open_table(NUMBERS)?.remove(name)?;
        transaction.commit()?;
        self.current.write().unwrap_or_else(PoisonError::into_inner).remove(name);
        Ok(())
    }
}

fn load(json: &[u8]) -> Result<Deployed> {
    let version: Arc<Version> = serde_json::from_slice(json)?;
    Ok(Deployed { plan: Plan::parse(&version.bundle.source)?.into(), version })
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
