//! What a deploy uploads and the node stores.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most `..` that a path may start with.
const MAX_DEPTH: usize = 32;

/// The SHA-256 of a file, in lower-case hex.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hex = text.len() == 64 && text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
        if hex { Ok(Self(text)) } else { Err("a digest is a SHA-256 in lower-case hex") }
    }
}

impl From<[u8; 32]> for Digest {
    fn from(hash: [u8; 32]) -> Self {
        Self(hex::encode(hash))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One uploaded file.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BundledFile {
    /// Its content.
    pub digest: Digest,
    /// Whether it may be run.
    #[serde(default)]
    pub executable: bool,
}

/// A workflow file with the files that it names.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Bundle {
    /// The text of the workflow file.
    pub source: String,
    /// By their [`normalize`]d path from the workflow file.
    #[serde(default)]
    pub files: BTreeMap<String, BundledFile>,
}

impl Bundle {
    /// The file that a workflow means by `path`.
    pub fn file(&self, path: &str) -> Option<&BundledFile> {
        self.files.get(&normalize(path))
    }
}

/// A deployed bundle. It never changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Version {
    /// Counts the workflow's deploys from 1.
    pub number: u64,
    /// When it was deployed.
    pub created: SystemTime,
    /// What was deployed.
    pub bundle: Bundle,
    /// For a singleton in a cluster, the node of those stages that have no `on`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<String>,
}

/// The shortest way to write `path`: no `.`, and `..` only at the start of a relative one.
pub fn normalize(path: &str) -> String {
    let absolute = path.starts_with('/');
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && (absolute || parts.last().is_some_and(|last| *last != "..")) {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    format!("{}{}", if absolute { "/" } else { "" }, parts.join("/"))
}

/// Where a bundle's files go when it is unpacked.
///
/// The working folder is nested as deep as any path climbs, so `../lib/x.so` means on the node
/// what it meant beside the workflow file, and still lands inside the root.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    root: PathBuf,
    depth: usize,
}

impl Layout {
    /// Lays `bundle` out under `root`, or returns a path that has no place there.
    pub fn new(root: PathBuf, bundle: &Bundle) -> Result<Self, &str> {
        let mut depth = 0;
        for path in bundle.files.keys() {
            let names_a_file = !matches!(path.rsplit('/').next(), Some("" | ".."));
            if !names_a_file || *path != normalize(path) || climb(path) > MAX_DEPTH {
                return Err(path);
            }
            depth = depth.max(climb(path));
        }
        Ok(Self { root, depth })
    }

    /// The same files under another root.
    pub fn moved_to(&self, root: PathBuf) -> Self {
        Self { root, depth: self.depth }
    }

    /// The folder that holds them all.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The working folder of every stage.
    pub fn working_folder(&self) -> PathBuf {
        self.ancestor(0)
    }

    /// Where the file is that the workflow calls `path`.
    pub fn place(&self, path: &str) -> PathBuf {
        let path = normalize(path);
        match Path::new(&path).strip_prefix("/") {
            Ok(inside) => self.root.join(".absolute").join(inside),
            Err(_) => self.ancestor(climb(&path)).join(path.trim_start_matches("../")),
        }
    }

    fn ancestor(&self, levels: usize) -> PathBuf {
        let mut folder = self.root.clone();
        folder.extend(std::iter::repeat_n(".workflow", self.depth.saturating_sub(levels)));
        folder
    }
}

fn climb(path: &str) -> usize {
    path.split('/').take_while(|part| *part == "..").count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bundle(paths: &[&str]) -> Bundle {
        let file = BundledFile { digest: Digest::from([0; 32]), executable: false };
        let files = paths.iter().map(|path| (path.to_string(), file.clone())).collect();
        Bundle { source: String::new(), files }
    }

    #[test]
    fn every_file_lands_inside_the_root() {
        let layout = Layout::new("/r".into(), &bundle(&["a", "../../b/c", "/etc/d"])).unwrap();
        assert_eq!(layout.working_folder(), Path::new("/r/.workflow/.workflow"));
        assert_eq!(layout.place("./x/../a"), Path::new("/r/.workflow/.workflow/a"));
        assert_eq!(layout.place("../../b/c"), Path::new("/r/b/c"));
        assert_eq!(layout.place("/../etc/d"), Path::new("/r/.absolute/etc/d"));
    }

    #[test]
    fn paths_that_are_not_plain_are_refused() {
        for path in ["", "..", "/", "a/../../b", "a//b", "a/", &format!("{}a", "../".repeat(33))] {
            assert_eq!(Layout::new("/r".into(), &bundle(&[path])).unwrap_err(), path);
        }
    }
}
