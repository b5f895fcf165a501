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
    for entry in WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_dir())
    {
        fs::set_permissions(entry.path(), Permissions::from_mode(0o555))?;
    }
    Ok(layout)
}
