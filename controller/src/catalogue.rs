//! Every version of every workflow, in an embedded transactional store.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result, ensure};
use redb::{Database, ReadableTable, TableDefinition};
use tactus_model::{Plan, Version};

/// The layout of the tables below and of the JSON in them.
const FORMAT: u64 = 1;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A workflow's name and a number, to that [`Version`] as JSON.
const VERSIONS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("versions");
/// A workflow's name, to the number of the version that should serve.
const CURRENT: TableDefinition<&str, u64> = TableDefinition::new("current");

/// A version with the plan that its file gives.
#[derive(Debug, Clone)]
pub struct Deployed {
    /// As it is stored.
    pub version: Arc<Version>,
    /// As it runs.
    pub plan: Arc<Plan>,
}

/// The store, with the current versions in memory. Its writes block until they are on disk.
pub struct Catalogue {
    database: Database,
    current: RwLock<BTreeMap<String, Deployed>>,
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
            let versions = transaction.open_table(VERSIONS)?;
            for entry in transaction.open_table(CURRENT)?.iter()? {
                let (name, number) = entry?;
                let json = versions.get((name.value(), number.value()))?.context("no version")?;
                let version: Arc<Version> = serde_json::from_slice(json.value())?;
                let plan = Plan::parse(&version.bundle.source)?.into();
                current.insert(name.value().to_owned(), Deployed { version, plan });
            }
        }
        transaction.commit()?;
        Ok(Self { database, current: RwLock::new(current) })
    }

    /// The version of `name` that should serve.
    pub fn current(&self, name: &str) -> Option<Deployed> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// The current version of every workflow, by name.
    pub fn all(&self) -> Vec<Deployed> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// Stores a version and makes it current.
    pub(crate) fn add(&self, deployed: Deployed) -> Result<()> {
        let (name, number) = (deployed.plan.name.clone(), deployed.version.number);
        let transaction = self.database.begin_write()?;
        let json = serde_json::to_vec(&deployed.version)?;
        transaction.open_table(VERSIONS)?.insert((&*name, number), &*json)?;
        transaction.open_table(CURRENT)?.insert(&*name, number)?;
        transaction.commit()?;
        self.current.write().unwrap_or_else(PoisonError::into_inner).insert(name, deployed);
        Ok(())
    }

    /// Forgets a workflow and all its versions.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let transaction = self.database.begin_write()?;
        transaction.open_table(VERSIONS)?.retain_in((name, 0)..=(name, u64::MAX), |_, _| false)?;
        transaction.open_table(CURRENT)?.remove(name)?;
        transaction.commit()?;
        self.current.write().unwrap_or_else(PoisonError::into_inner).remove(name);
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
