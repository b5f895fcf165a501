//! Landlock: which files a worker may open, and on newer kernels whom it may signal.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};

use crate::view::{PRIVATE_FOLDERS, SHORT_TMP};
use crate::{Access, Place};

/// The newest that this was tested with. An older kernel enforces the part that it knows.
const NEWEST: ABI = ABI::V6;

/// Whether the kernel has Landlock, and whether that has scopes.
pub(crate) fn probe() -> (bool, bool) {
    let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let files = strict().handle_access(AccessFs::from_all(ABI::V1)).and_then(Ruleset::create);
    (files.is_ok(), strict().scope(Scope::from_all(NEWEST)).and_then(Ruleset::create).is_ok())
}

pub(crate) struct Rules(RulesetCreated);

impl Rules {
    /// They allow only the running binary, which the process may have to `exec`.
    pub fn new() -> io::Result<Self> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST));
        let ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(NEWEST))?.create());
        let mut rules = Self(ruleset.map_err(io::Error::other)?);
        rules.add("/proc/self/exe".as_ref(), Access::Read)?;
        Ok(rules)
    }

    /// In a view, its own temporary folders too.
    pub fn allow(&mut self, places: &[Place], in_view: bool) -> io::Result<()> {
        let mut own = PRIVATE_FOLDERS.iter().chain([&SHORT_TMP]).filter(|_| in_view);
        own.try_for_each(|folder| self.add(folder.as_ref(), Access::Write))?;
        places.iter().try_for_each(|place| self.add(&place.path, place.access))
    }

    pub fn enforce(self) -> io::Result<()> {
        self.0.restrict_self().map(drop).map_err(io::Error::other)
    }

    fn add(&mut self, path: &Path, access: Access) -> io::Result<()> {
        let rights: BitFlags<AccessFs> = match access {
            Access::Read => AccessFs::from_read(NEWEST),
            Access::Device => AccessFs::from_file(NEWEST) | AccessFs::ReadDir,
            Access::Write => {
                AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
            }
        };
        // On a file, the library leaves out the rights that only a folder can have.
        let rule = PathBeneath::new(PathFd::new(path).map_err(io::Error::other)?, rights);
        (&mut self.0).add_rule(rule).map(drop).map_err(io::Error::other)
    }
}
