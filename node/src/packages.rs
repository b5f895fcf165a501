//! The folders of stages' Python packages, which versions share while their `requirements` are the same.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sha2::{Digest, Sha256};
use tactus_controller::Deployed;
use tactus_model::{Packages, StageId};
use walkdir::WalkDir;

use crate::remove::remove_tree;

/// The uploaded files that a list of requirements may lead to.
const ENDINGS: [&str; 4] = [".whl", ".tar.gz", ".zip", ".txt"];

pub(crate) type Folders = BTreeMap<StageId, PathBuf>;

/// Those that some version is using.
#[derive(Default)]
pub(crate) struct InUse(Mutex<Vec<Weak<Folders>>>);

impl InUse {
    /// Names a folder in `parent` for each hosted stage that needs one. They stay while this is held.
    pub fn claim(
        &self,
        Deployed { version, plan }: &Deployed,
        hosted: &[bool],
        parent: &Path,
    ) -> Arc<Folders> {
        let files = &version.bundle.files;
        let folder = |(id, stage): (StageId, &tactus_model::Stage)| {
            let wanted = &stage.requirements.as_ref().filter(|_| hosted[stage.segment])?.value;
            let list =
                if let Packages::File(path) = wanted { version.bundle.file(path) } else { None };
            let others = files
                .iter()
                .filter(|(path, _)| ENDINGS.iter().any(|ending| path.ends_with(ending)));
            let facts =
                serde_json::json!([wanted, list, Vec::from_iter(others), stage.env.get("PATH")]);
            Some((id, parent.join(hex::encode(&Sha256::digest(facts.to_string())[..12]))))
        };
        let folders = Arc::new(plan.stages.iter().enumerate().filter_map(folder).collect());
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&folders));
        folders
    }

    /// Deletes the others, from each workflow's folder in `root`.
    pub fn prune(&self, root: &Path) {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let live: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        drop(all);
        for entry in WalkDir::new(root).min_depth(2).max_depth(2).into_iter().flatten() {
            if entry.file_type().is_dir()
                && !live.iter().flat_map(|it| it.values()).any(|used| used == entry.path())
            {
                remove_tree(entry.path());
            }
        }
    }
}
