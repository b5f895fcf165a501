//! The folder in which a node keeps its state, and by which the CLI finds it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use crate::remove::empty_meanwhile;

/// `$TACTUS_HOME`.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

impl Home {
    /// The folder that the environment names, or else `tactus` in the XDG state folder.
    pub fn find() -> Result<Self> {
        let named = std::env::var_os("TACTUS_HOME").filter(|path| !path.is_empty());
        let folder = named.map(PathBuf::from).or_else(|| Some(dirs::state_dir()?.join("tactus")));
        Self::at(&folder.context("there is no home folder; set TACTUS_HOME")?)
    }

    /// This folder.
    pub fn at(folder: &Path) -> Result<Self> {
        Ok(Self(path::absolute(folder)?))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The control URL of the node that last ran here.
    pub fn url(&self) -> io::Result<String> {
        self.read("url")
    }

    /// The token of the control API.
    pub fn token(&self) -> io::Result<String> {
        self.read("token")
    }

    /// Makes the folder ready for a node, which has it to itself while it holds the returned file.
    pub(crate) fn claim(&self) -> Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let lock = self.0.join("tactus.lock");
        // The node replaces these as it likes, so they must never have been anyone else's.
        if let Some(name) = ["run", "url", "artifacts", "cache", "packages", "secrets"]
            .iter()
            .find(|name| !lock.exists() && self.0.join(name).exists())
        {
            bail!("it has a `{name}` that no node made; set TACTUS_HOME to a folder of its own");
        }
        let lock = File::create(lock)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another node is running there"),
            locked => locked?,
        }
        if self.token().unwrap_or_default().is_empty() {
            self.write("token", &hex::encode(rand::random::<[u8; 32]>()))?;
        }

        // Each by itself, as the folder may be one that the operator made, and others can enter.
        for folder in [
            self.run(),
            self.runs(),
            self.artifacts(),
            self.secrets(),
            self.cache(""),
            self.packages(""),
            self.state(""),
            self.lock(""),
        ] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        empty_meanwhile(&self.run())?;
        File::options().append(true).create(true).mode(0o600).open(self.catalogue())?;
        Ok(lock)
    }

    pub(crate) fn announce(&self, url: &str) -> io::Result<()> {
        self.write("url", url)
    }

    pub(crate) fn catalogue(&self) -> PathBuf {
        self.0.join("catalogue.redb")
    }

    /// What the node has noted of its cluster.
    pub(crate) fn cluster(&self) -> PathBuf {
        self.0.join("cluster.json")
    }

    pub(crate) fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    pub(crate) fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    /// The stored runs.
    pub(crate) fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    /// A workflow's compiled WASM.
    pub(crate) fn cache(&self, workflow: &str) -> PathBuf {
        self.0.join("cache").join(workflow)
    }

    /// A workflow's Python packages.
    pub(crate) fn packages(&self, workflow: &str) -> PathBuf {
        self.0.join("packages").join(workflow)
    }

    /// A workflow's `$TACTUS_STATE`.
    pub(crate) fn state(&self, workflow: &str) -> PathBuf {
        self.0.join("state").join(workflow)
    }

    /// The file that every version of a workflow locks while it has workers.
    pub(crate) fn lock(&self, workflow: &str) -> PathBuf {
        self.0.join("locks").join(workflow)
    }

    /// What matters only while the node runs.
    pub(crate) fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    fn read(&self, name: &str) -> io::Result<String> {
        Ok(fs::read_to_string(self.0.join(name))?.trim().to_owned())
    }

    /// Whole or not at all, and for the owner's eyes only.
    fn write(&self, name: &str, line: &str) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.0)?;
        writeln!(file, "{line}")?;
        file.persist(self.0.join(name))?;
        Ok(())
    }
}
