//! The node's secrets: a file for each, which only its user can read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tactus_model::{Plan, Secrets, is_secret_name};
use tempfile::NamedTempFile;

/// A folder of secrets. Every name that it is given must be [one](is_secret_name).
#[derive(Debug, Clone)]
pub struct Vault(pub PathBuf);

impl Vault {
    /// Those that `plan` names, or else which is missing.
    pub fn read(&self, plan: &Plan) -> Result<Secrets, String> {
        let read = |name: &String| match self.get(name) {
            Ok(Some(value)) => Ok((name.clone(), value)),
            Ok(None) => Err(format!(
                "the node has no secret `{name}`; give it one with `tactus secret set {name}`"
            )),
            Err(error) => Err(format!("cannot read the secret `{name}`: {error}")),
        };
        plan.secrets().map(read).collect::<Result<_, _>>().map(Secrets)
    }

    /// The value of one.
    pub fn get(&self, name: &str) -> io::Result<Option<String>> {
        match fs::read_to_string(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            value => value.map(Some),
        }
    }

    /// The names of all.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names: Vec<_> = names.collect::<io::Result<_>>()?;
        names.retain(|name| is_secret_name(name));
        names.sort();
        Ok(names)
    }

    /// With no value, removes it.
    pub(crate) fn set(&self, name: &str, value: Option<&str>) -> io::Result<()> {
        let path = self.0.join(name);
        match value {
            Some(value) => replace_file(&path, value.as_bytes()),
            None if !path.try_exists()? => Ok(()),
            None => fs::remove_file(path).and_then(|()| File::open(&self.0)?.sync_all()),
        }
    }
}

/// Writes a file whole or not at all, durably, and for the owner's eyes only.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
