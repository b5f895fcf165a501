//! Giving each workflow a user id that no other has.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use tactus_sandbox::{adopt, user_ids};

/// The owner of each workflow's state folder, which so keeps its id across restarts. They are
/// remembered, or a start would look at every folder for every workflow.
#[derive(Clone, Default)]
pub(crate) struct Users(Arc<Mutex<HashMap<PathBuf, u32>>>);

impl Users {
    /// Returns the id of the workflow whose folder is `state`, and gives that user its other `folders`.
    pub fn assign(&self, state: &Path, folders: [&Path; 2]) -> io::Result<u32> {
        let mut owners = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (ids, mut user) = (user_ids(), owner(state)?);
        if owners.get(state) != Some(&user) {
            let all =
                fs::read_dir(state.parent().unwrap_or(state))?.flatten().map(|entry| entry.path());
            *owners = all.filter_map(|path| Some((path.clone(), owner(&path).ok()?))).collect();
        }
        let is_free = |id: &u32| !owners.iter().any(|(path, owner)| owner == id && path != state);
        if !ids.contains(&user) || !is_free(&user) {
            // By chance, as another node on this host may be choosing too.
            let free = (rand::random_range(ids.clone())..ids.end).chain(ids).find(is_free);
            user = free.ok_or_else(|| {
                io::Error::other("all are taken; delete the state of removed workflows")
            })?;
        }
        [state].into_iter().chain(folders).try_for_each(|folder| adopt(folder, user))?;
        owners.insert(state.into(), user);
        Ok(user)
    }
}

fn owner(path: &Path) -> io::Result<u32> {
    Ok(fs::metadata(path)?.uid())
}
