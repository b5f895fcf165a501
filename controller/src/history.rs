//! A workflow's kept versions, and which of them serve.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tactus_model::{Digest, Plan, Version};

/// How many versions before the one that serves are kept for a rollback.
const KEPT: usize = 10;

/// A version with the plan that its file gives.
#[derive(Debug, Clone)]
pub struct Deployed {
    /// As it is stored.
    pub version: Arc<Version>,
    /// As it runs.
    pub plan: Arc<Plan>,
}

impl Deployed {
    /// Reads the plan of `version`.
    pub fn new(version: Arc<Version>) -> Result<Self> {
        Ok(Self { plan: Plan::parse(&version.bundle.source)?.into(), version })
    }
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

/// All that is stored of one workflow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct History {
    /// Oldest first. Those before the stable one have all served, and were not rolled back.
    pub versions: Vec<Arc<Version>>,
    /// The number of the one that serves.
    pub stable: u64,
    /// The number and the percentage of the canary.
    pub canary: Option<(u64, u8)>,
    /// The highest number that any has had. None is used twice, even after a rollback.
    pub highest: u64,
}

impl History {
    /// What `old` becomes when `release` serves, without the versions that no rollback could reach.
    pub(crate) fn after(old: Option<&Self>, release: &Release) -> Self {
        let stable = release.stable.version.number;
        let old_canary = old.and_then(|old| old.canary).map(|(number, _)| number);
        let mut versions: Vec<_> = (old.iter().flat_map(|old| &old.versions))
            .filter(|version| version.number < stable && Some(version.number) != old_canary)
            .cloned()
            .collect();
        versions.drain(..versions.len().saturating_sub(KEPT));
        versions.extend(release.versions().map(|one| one.version.clone()));
        let highest = versions.iter().map(|version| version.number);
        Self {
            highest: highest.fold(old.map_or(0, |old| old.highest), u64::max),
            versions,
            stable,
            canary: release.canary.as_ref().map(|(one, percent)| (one.version.number, *percent)),
        }
    }

    /// The version with this number.
    pub fn version(&self, number: u64) -> Result<&Arc<Version>> {
        let found = self.versions.iter().find(|version| version.number == number);
        found.with_context(|| format!("version {number} is missing"))
    }

    /// The files of all its versions.
    pub fn digests(&self) -> BTreeSet<&Digest> {
        let files = self.versions.iter().flat_map(|version| version.bundle.files.values());
        files.map(|file| &file.digest).collect()
    }

    /// What should serve. A node knows a version by its address, so any that is `at_hand` is reused.
    pub(crate) fn release(&self, at_hand: &[&Deployed]) -> Result<Release> {
        let load = |number| {
            let wanted = self.version(number)?;
            let is_it = |Version { number, created, pinned, .. }: &Version| {
                (*number, *created, pinned) == (wanted.number, wanted.created, &wanted.pinned)
            };
            let found = at_hand.iter().find(|one| is_it(&one.version));
            found.map_or_else(|| Deployed::new(wanted.clone()), |&found| Ok(found.clone()))
        };
        let canary = self.canary.map(|(number, percent)| load(number).map(|one| (one, percent)));
        Ok(Release { stable: load(self.stable)?, canary: canary.transpose()? })
    }
}
