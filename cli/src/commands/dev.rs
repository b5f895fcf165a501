//! `dev`: deploying on every save, and showing the log.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::Value;
use tactus_node::Home;
use walkdir::{DirEntry, WalkDir};

use super::inspect::{FOLLOW_EVERY, print_logs};
use super::{deploy, up};
use crate::args::Up;
use crate::client::Client;
use crate::project::Project;

/// Folders that builds and tools fill.
const IGNORED: [&str; 4] = ["target", "node_modules", "__pycache__", "venv"];

/// Each file, when it was last written, and its size.
type Files = BTreeSet<(PathBuf, SystemTime, u64)>;

/// It uses the node that is up, or else runs one as `up` would.
pub fn run(mut args: Up) -> Result<()> {
    let mut paths = std::mem::take(&mut args.workflows);
    paths.extend(paths.is_empty().then(|| ".".into()));
    paths.iter().try_for_each(|path| Project::open(path).map(drop))?;
    match Client::find().and_then(|client| client.node().map(|_| client)) {
        Ok(client) => watch(&client, &paths, &args),
        Err(why) if std::env::var_os("TACTUS_URL").is_some() => Err(why),
        Err(_) => up::serve(args.config(Home::find()?), move |client| watch(client, &paths, &args)),
    }
}

fn watch<T>(client: &Client, paths: &[PathBuf], args: &Up) -> Result<T> {
    let mut projects: Vec<_> =
        paths.iter().map(|path| Watched { path: path.clone(), ..Watched::default() }).collect();
    loop {
        for project in &mut projects {
            project.follow(client);
            // The workflow may have been removed, or the node be restarting.
            let Some((name, after)) = &mut project.log else { continue };
            if let Ok(logs) = client.logs(name, after) {
                *after = print_logs(&logs, args.format)?;
            }
        }
        thread::sleep(FOLLOW_EVERY);
    }
}

#[derive(Default)]
struct Watched {
    path: PathBuf,
    /// As they were when they last needed no build.
    files: Option<Files>,
    /// The files that changed during the last build.
    outputs: BTreeSet<PathBuf>,
    /// Those that changed before it.
    saved: BTreeSet<PathBuf>,
    deployed: Value,
    /// The workflow's name, and how far its log has been shown.
    log: Option<(String, String)>,
}

impl Watched {
    fn follow(&mut self, client: &Client) {
        let before = self.look();
        if self.files.as_ref() == Some(&before) || client.node().is_err() {
            return;
        }
        if let Some(files) = &self.files {
            self.saved = before.difference(files).map(|(path, ..)| path.clone()).collect();
        }
        let last = self.deployed.clone();
        crate::report(self.deploy(client));
        let after = self.look();
        let changed: BTreeSet<_> =
            after.symmetric_difference(&before).map(|(path, ..)| path.clone()).collect();
        // A file may have been saved during this build if the last did not write it, or if it is
        // one that is being edited.
        let is_settled = changed.is_subset(&self.outputs)
            && (self.deployed == last || changed.is_disjoint(&self.saved));
        (self.files, self.outputs) = (is_settled.then_some(after), changed);
    }

    fn deploy(&mut self, client: &Client) -> Result<()> {
        let upload = Project::open(&self.path)?.build()?;
        let bundle = serde_json::to_value(&upload.bundle)?;
        if bundle != self.deployed {
            let workflow = client.deploy(&upload, None)?;
            eprintln!("{}", deploy::summary(&workflow));
            deploy::warn(&workflow);
            let kept = self.log.take().filter(|(name, _)| *name == workflow.name);
            (self.deployed, self.log) = (bundle, kept.or(Some((workflow.name, String::new()))));
        }
        Ok(())
    }

    fn look(&self) -> Files {
        let folder =
            if self.path.is_dir() { self.path.clone() } else { self.path.with_file_name(".") };
        let is_watched = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            // The last is a node's state folder.
            entry.depth() == 0
                || !(name.starts_with('.')
                    || IGNORED.contains(&&*name)
                    || entry.path().join("tactus.lock").exists())
        };
        let entries =
            WalkDir::new(folder).follow_links(true).into_iter().filter_entry(is_watched).flatten();
        let stamp = |entry: DirEntry| {
            let file = entry.metadata().ok().filter(|file| file.is_file())?;
            Some((entry.into_path(), file.modified().ok()?, file.len()))
        };
        entries.filter_map(stamp).collect()
    }
}
