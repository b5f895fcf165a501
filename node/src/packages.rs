//! The folders of stages' Python packages, which versions share while their `requirements` are the same.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sha2::{Digest, Sha256};
use tactus_controller::{Artifacts, Deployed};
use tactus_model::{Bundle, BundledFile, Packages, StageId};
use walkdir::WalkDir;

use crate::remove::remove_tree;

/// Pip may find such a file by searching a folder, so that no list names it.
const ARCHIVES: [&str; 3] = [".whl", ".tar.gz", ".zip"];
/// How the words of a list start that lead pip to other files.
const LOCAL: [&str; 6] = [".", "file:", "-r", "-c", "--requirement", "--constraint"];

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
        artifacts: &Artifacts,
    ) -> Arc<Folders> {
        let folder = |(id, stage): (StageId, &tactus_model::Stage)| {
            let wanted = &stage.requirements.as_ref().filter(|_| hosted[stage.segment])?.value;
            let sources = sources(wanted, &version.bundle, artifacts);
            let facts = serde_json::json!([wanted, sources, stage.env.get("PATH")]);
            Some((id, parent.join(hex::encode(&Sha256::digest(facts.to_string())[..12]))))
        };
        let folders = Arc::new(plan.stages.iter().enumerate().filter_map(folder).collect());
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&folders));
        folders
    }

    /// Deletes the others, from the folder in `root` of each workflow that is not `spared`.
    pub fn prune(&self, root: &Path, spared: &[String]) {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let live: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        drop(all);
        for entry in WalkDir::new(root).min_depth(2).max_depth(2).into_iter().flatten() {
            if entry.file_type().is_dir()
                && !spared.iter().any(|name| entry.path().starts_with(root.join(name)))
                && !live.iter().flat_map(|it| it.values()).any(|used| used == entry.path())
            {
                remove_tree(entry.path());
            }
        }
    }
}

/// The uploaded files on which the packages depend: all, if the list includes or builds any.
fn sources<'a>(
    wanted: &Packages,
    bundle: &'a Bundle,
    artifacts: &Artifacts,
) -> Vec<(&'a String, &'a BundledFile)> {
    let (list, text) = match wanted {
        Packages::List(words) => (None, words.join(" ")),
        Packages::File(path) => {
            let digest = bundle.file(path).map(|file| &file.digest);
            let bytes = digest.and_then(|digest| fs::read(artifacts.path(digest)).ok());
            (digest, String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
        }
    };
    let is_local = |word: &str| {
        LOCAL.iter().any(|start| word.starts_with(start))
            || word.contains('/') && !word.contains("://")
    };
    let code = text.lines().filter_map(|line| line.split('#').next());
    let has_local = code.flat_map(str::split_whitespace).any(is_local);
    let matters = |(path, file): &(&String, &BundledFile)| {
        has_local || Some(&file.digest) == list || ARCHIVES.iter().any(|end| path.ends_with(end))
    };
    bundle.files.iter().filter(matters).collect()
}
