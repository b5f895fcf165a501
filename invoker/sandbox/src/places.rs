//! The files that a worker may reach.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::programs;

/// The system's programs and libraries, and what runtimes read to size themselves.
const SYSTEM: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix/store", "/proc", "/sys"];

/// The start of the names in `/etc` that belong to those. The rest is the operator's.
const SETTINGS: &[&str] = &[
    "ImageMagick",
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "gai.conf",
    "gitconfig",
    "group",
    "host.conf",
    "hosts",
    "java",
    "ld.so.",
    "locale.alias",
    "localtime",
    "lsb-release",
    "magic",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "perl",
    "php",
    "protocols",
    "python",
    "resolv.conf",
    "services",
    "timezone",
];
const TRUST: &[&str] = &[
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/openssl.cnf",
];

const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The most links on the way to one place, as in the kernel.
const MAX_LINKS: usize = 40;

/// What a worker may do in a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Read and run.
    Read,
    /// Read, write and `ioctl`.
    Device,
    /// All but make devices.
    Write,
}

/// A file, or a folder with all that is beneath it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// It need not exist, and may lead through links.
    pub path: PathBuf,
    /// What for.
    pub access: Access,
    /// Whether the node file grants it, so that it must be usable whoever owns it.
    pub granted: bool,
}

/// A list of places in the making.
#[derive(Debug, Clone)]
pub struct Places {
    list: Vec<Place>,
    /// What no place may contain, by its real path.
    private: Vec<PathBuf>,
}

impl Places {
    /// The system's, without the node's `private` files, wherever those are.
    pub fn system(private: impl IntoIterator<Item = PathBuf>) -> Self {
        let private = private.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        let mut places = Self { list: Vec::new(), private };
        let is_setting = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // What ends in `-` is a backup, as in `passwd-`.
            SETTINGS.iter().any(|start| name.starts_with(start)) && !name.ends_with('-')
        };
        let settings = children(Path::new("/etc")).filter(is_setting);
        let trust = TRUST.iter().map(|name| Path::new("/etc").join(name));
        for path in SYSTEM
            .iter()
            .map(PathBuf::from)
            .chain(settings)
            .chain(trust)
            .filter(|path| path.exists())
        {
            places.add(&path, Access::Read, false);
        }
        DEVICES.iter().for_each(|path| places.add(path.as_ref(), Access::Device, false));
        places
    }

    /// Adds `path`. If a private file is beneath it, this adds all that is around that file instead.
    pub fn add(&mut self, path: &Path, access: Access, granted: bool) {
        let real = fs::canonicalize(path).unwrap_or(path.into());
        if self.private.iter().any(|private| real.starts_with(private)) {
            return;
        }
        if !self.private.iter().any(|private| private.starts_with(&real)) {
            return self.list.push(Place { path: path.into(), access, granted });
        }
        // A link here would lead out of the place that was asked for.
        children(path)
            .filter(|child| !child.is_symlink())
            .for_each(|child| self.add(&child, access, granted));
    }

    /// Adds one of the workflow's own folders, which lie among the node's private files.
    pub fn add_own(&mut self, path: &Path, access: Access) {
        self.list.push(Place { path: path.into(), access, granted: false });
    }

    /// Adds what it takes to run `program`, wherever it and its interpreter are installed.
    pub fn add_program(&mut self, program: &str, folder: &Path, search: &str) {
        let is_shown =
            |list: &[Place], path: &Path| list.iter().any(|place| path.starts_with(&place.path));
        for path in programs::installation(program, folder, search, &self.private) {
            if !is_shown(&self.list, &path)
                || !fs::canonicalize(&path).is_ok_and(|real| is_shown(&self.list, &real))
            {
                self.add(&path, Access::Read, false);
            }
        }
    }

    /// The list.
    pub fn finish(self) -> Vec<Place> {
        self.list
    }
}

/// Places as they are now.
#[derive(Default)]
pub(crate) struct Found {
    /// By their real paths, each folder before what is in it.
    pub places: Vec<Place>,
    /// The links on the way to them, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The paths on the way that are no links. Most are on the way to many.
    plain: HashSet<OsString>,
}

/// One that is not there, such as a camera that is unplugged, is left out.
pub(crate) fn find(places: impl Iterator<Item = Place>) -> Found {
    let mut found = Found::default();
    for place in places {
        let real = follow(&place.path, &mut found, &mut MAX_LINKS.clone());
        found.places.extend(real.map(|path| Place { path, ..place }));
    }
    found.places.sort();
    found.places.dedup();
    found
}

/// The real path, noting the links on the way.
fn follow(path: &Path, found: &mut Found, left: &mut usize) -> Option<PathBuf> {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if found.plain.contains(real.as_os_str()) {
            continue;
        }
        match fs::read_link(&real) {
            Ok(target) => {
                *left = left.checked_sub(1)?;
                found.links.insert(real.clone(), target.clone());
                real = follow(&real.parent()?.join(target), found, left)?;
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                found.plain.insert(real.clone().into());
            }
            Err(_) => return None,
        }
    }
    Some(real)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_cut_around_the_private_files_in_it() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        ["lib", "var/log", "var/tactus/state"]
            .iter()
            .for_each(|name| fs::create_dir_all(at(name)).unwrap());
        std::os::unix::fs::symlink("/etc", at("var/way-out")).unwrap();
        let mut places =
            Places { list: Vec::new(), private: vec![at("var/tactus").canonicalize().unwrap()] };
        for name in ["", "var/tactus/state"] {
            places.add(&at(name), Access::Read, true);
        }
        let mut paths: Vec<_> = places.finish().into_iter().map(|place| place.path).collect();
        paths.sort();
        assert_eq!(paths, [at("lib"), at("var/log")]);
    }
}
