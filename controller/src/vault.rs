//! The node's secrets: a file for each, which only its user can read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use tactus_model::{Plan, Secrets, is_secret_name};
use tempfile::NamedTempFile;

/// A folder of secrets. Every name that it is given must be [one](is_secret_name).
#[derive(Debug, Clone)]
pub struct Vault(pub PathBuf);

impl Vault {
    /// Those that `plan` names, or else which is missing.
    pub fn read(&self, plan: &Plan) -> Result<Secrets, String> {
        let read = |name: &String| match fs::read_to_string(self.0.join(name)) {
            Ok(value) => Ok((name.clone(), value)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(format!(
                "the node has no secret `{name}`; give it one with `tactus secret set {name}`"
            )),
            Err(error) => Err(format!("cannot read the secret `{name}`: {error}")),
        };
        plan.secrets().map(read).collect::<Result<_, _>>().map(Secrets)
    }

    pub(crate) fn names(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names: Vec<_> = names.collect::<io::Result<_>>()?;
        names.retain(|name| is_secret_name(name));
        names.sort();
        Ok(names)
    }

    /// Whole or not at all, and durably.
    pub(crate) fn set(&self, name: &str, value: &str) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.0)?;
        file.write_all(value.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.0.join(name))?;
        File::open(&self.0)?.sync_all()
    }

    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))?;
        File::open(&self.0)?.sync_all()
    }
}
