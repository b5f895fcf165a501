//! A version's files as a read-only tree on disk.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tactus_controller::Artifacts;
use tactus_model::{Bundle, Layout};
use walkdir::WalkDir;

/// Lays `bundle` out under `root`. The files are copies, so no function can spoil an artifact.
pub(crate) fn unpack(bundle: &Bundle, artifacts: &Artifacts, root: &Path) -> Result<Layout> {
    let layout = Layout::new(root.into(), bundle).ok().context("a file has no plain path")?;
    fs::create_dir_all(layout.working_folder())?;
    for (name, file) in &bundle.files {
        let place = layout.place(name);
        let mode = Permissions::from_mode(if file.executable { 0o555 } else { 0o444 });
        (place.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::copy(artifacts.path(&file.digest), &place))
            .and_then(|_| fs::set_permissions(&place, mode))
            .with_context(|| format!("cannot unpack `{name}`"))?;
    }
    set_folder_modes(root, 0o555);
    Ok(layout)
}

/// Removes a tree that may have read-only folders. What will not go is tried again at next start.
pub(crate) fn remove(root: &Path) {
    // Root never gets as far as changing modes, which a link put there meanwhile could misdirect.
    if fs::remove_dir_all(root).is_err() && !rustix::process::geteuid().is_root() {
        set_folder_modes(root, 0o700);
        let _ = fs::remove_dir_all(root);
    }
}

fn set_folder_modes(root: &Path, mode: u32) {
    for entry in WalkDir::new(root).follow_root_links(false).into_iter().flatten() {
        if entry.file_type().is_dir() {
            let _ = fs::set_permissions(entry.path(), Permissions::from_mode(mode));
        }
    }
}
