//! A file for a report, opened before the load so that a bad path costs no run.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Until it is written, an earlier report stays as it was; and if it never is, no new file is left.
pub struct Destination {
    file: File,
    path: PathBuf,
    is_placeholder: bool,
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        let is_placeholder = path.symlink_metadata().is_err();
        let file = File::options().append(true).create(true).open(path);
        Ok(Self { file: file.with_context(|| failure(path))?, path: path.into(), is_placeholder })
    }

    pub fn write(mut self, content: &str) -> Result<()> {
        let mut replace = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(content.as_bytes())
        };
        replace().with_context(|| failure(&self.path))?;
        self.is_placeholder = false;
        Ok(())
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.is_placeholder {
            // The command is failing already, for a reason that matters more.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
