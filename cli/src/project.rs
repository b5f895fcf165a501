//! A workflow on the user's disk: its file, its builds, and the files that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest as _, Sha256};
use tactus_controller::wire::{MAX_ARTIFACT_SIZE, MAX_FILES};
use tactus_model::{
    Bundle, BundledFile, Digest, FileMistake, Function, Located, Mistake, Packages, Plan, Stage,
    normalize, show_size,
};
use tactus_node::read_toml_file;
use walkdir::WalkDir;

/// Programs whose first argument, if it has one of these endings, is a script that must exist.
const INTERPRETERS: [&str; 6] = ["python", "node", "sh", "bash", "ruby", "perl"];
const SCRIPTS: [&str; 7] = [".py", ".js", ".mjs", ".cjs", ".sh", ".rb", ".pl"];

/// Their flags that take no value, and leave the script the next word.
const PLAIN_FLAGS: [&str; 7] = ["-u", "-B", "-O", "-I", "-S", "-x", "-eu"];

pub struct Project {
    pub plan: Plan,
    file: PathBuf,
    folder: PathBuf,
    source: String,
}

/// A bundle, and where to read each of its files.
pub struct Upload {
    pub bundle: Bundle,
    pub paths: BTreeMap<Digest, PathBuf>,
}

impl Project {
    /// Reads a workflow file, or the `workflow.toml` of a folder.
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join("workflow.toml") } else { path.to_owned() };
        let source = read_toml_file(&file)?;
        let folder = std::path::absolute(&file)?.parent().map(Path::to_owned).unwrap_or_default();
        match Plan::parse(&source) {
            Ok(plan) => Ok(Self { plan, file, folder, source }),
            Err(mistake) => Err(FileMistake { mistake, file, text: source }.into()),
        }
    }

    /// Checks its files, and returns those that are missing but that a `build` may yet make.
    pub fn check(&self) -> Result<Vec<String>> {
        let mut unbuilt = Vec::new();
        let builds = self.plan.stages.iter().any(|stage| stage.build.is_some());
        self.files(builds.then_some(&mut unbuilt))?;
        Ok(unbuilt)
    }

    /// Runs its builds, and takes the digest of each of its files.
    pub fn build(&self) -> Result<Upload> {
        let mut done = BTreeSet::new();
        for stage in &self.plan.stages {
            let Some(build) = stage.build.as_ref().filter(|&build| done.insert(build)) else {
                continue;
            };
            eprintln!("building {}: {build}", stage.name);
            let mut shell = Command::new("sh");
            shell.args(["-c", build]).current_dir(&self.folder);
            let status = shell.stdin(Stdio::null()).stdout(io::stderr()).status()?;
            ensure!(status.success(), "the build of stage `{}` failed ({status})", stage.name);
        }
        let bundle = Bundle { source: self.source.clone(), files: BTreeMap::new() };
        let mut upload = Upload { bundle, paths: BTreeMap::new() };
        for (name, path) in self.files(None)? {
            let file = examine(&path).with_context(|| format!("cannot read {}", path.display()))?;
            upload.paths.insert(file.digest.clone(), path);
            upload.bundle.files.insert(name, file);
        }
        Ok(upload)
    }

    /// Each file to upload, by its name in the bundle. A missing one is a mistake, unless there is
    /// a list to note it in.
    fn files(&self, mut absent: Option<&mut Vec<String>>) -> Result<BTreeMap<String, PathBuf>> {
        let mut files = BTreeMap::new();
        let mut missing = |name: &str, span: &Range<usize>| match &mut absent {
            Some(absent) => {
                absent.push(name.to_owned());
                Ok(())
            }
            None => Err(self.missing(name, span.clone())),
        };
        for stage in &self.plan.stages {
            self.add_files(stage, &mut files, &mut missing)
                .map_err(|mistake| self.locate(mistake))?;
        }
        for Located { value, span } in self.plan.endpoints() {
            for name in value.files() {
                if !self.folder.join(name).is_file() {
                    missing(name, &span).map_err(|mistake| self.locate(mistake))?;
                }
                files.insert(normalize(name), self.folder.join(name));
            }
        }
        Ok(files)
    }

    pub fn locate(&self, mistake: Mistake) -> FileMistake {
        FileMistake { mistake, file: self.file.clone(), text: self.source.clone() }
    }

    fn add_files(
        &self,
        stage: &Stage,
        files: &mut BTreeMap<String, PathBuf>,
        missing: &mut impl FnMut(&str, &Range<usize>) -> Result<(), Mistake>,
    ) -> Result<(), Mistake> {
        let (mut needed, optional) = match &stage.function.value {
            Function::Spawn(words) | Function::Lambda(words) if stage.quota.container.is_none() => {
                (files_of_command(words), &words[..])
            }
            // What is not beside the workflow may be the container's.
            Function::Spawn(words) => (Vec::new(), &words[..]),
            function => (function.modules(), &[][..]),
        };
        if let Some(Located { value: Packages::File(list), span }) = &stage.requirements {
            if self.folder.join(list).is_file() { needed.push(list) } else { missing(list, span)? }
        }
        let module = self
            .python_module(stage)
            .or_else(|name| missing(&name, &stage.function.span).map(|()| None))?;
        for name in needed.iter().filter(|name| !self.folder.join(name).is_file()) {
            missing(name, &stage.function.span)?;
        }
        if let Some(python) = optional.first().filter(|word| self.is_virtual_environment(word)) {
            let cause = format!(
                "`{python}` is in a virtual environment, which works only where it was made"
            );
            let help = "give the absolute path that it has on the node";
            return Err(Mistake::new(stage.function.span.clone(), cause, help));
        }
        let beside = |word: &&str| !word.starts_with('/') && self.folder.join(word).is_file();
        for name in needed.into_iter().chain(optional.iter().map(String::as_str).filter(beside)) {
            files.insert(normalize(name), self.folder.join(name));
        }

        let wrong = |cause, help| Mistake::new(stage.files.span.clone(), cause, help);
        for name in stage.files.value.iter().chain(&module) {
            let root = self.folder.join(name);
            if name.starts_with('/') {
                return Err(wrong(
                    format!("`{name}` is absolute"),
                    "give it from this file's folder",
                ));
            } else if !root.exists() {
                missing(name, &stage.files.span)?;
                continue;
            }
            for entry in WalkDir::new(&root)
                .follow_links(true)
                .into_iter()
                .filter_entry(|entry| entry.file_name() != "__pycache__")
            {
                let entry =
                    entry.map_err(|why| wrong(why.to_string(), "fix it, or leave it out"))?;
                let inside = entry.path().strip_prefix(&root).ok().and_then(Path::to_str);
                let Some(inside) = inside else {
                    return Err(wrong(format!("{:?} is not UTF-8", entry.path()), "rename it"));
                };
                if entry.file_type().is_file() {
                    files.insert(normalize(&format!("./{name}/{inside}")), entry.into_path());
                }
                if files.len() > MAX_FILES {
                    return Err(wrong(
                        format!("over {MAX_FILES} files"),
                        "name fewer, or pack them",
                    ));
                }
            }
        }
        Ok(())
    }

    /// The file or the package beside the workflow that has a stage's handler, or the name of one that
    /// should be there. A Lambda's handler is its last word, as in `app.handler`.
    fn python_module(&self, stage: &Stage) -> Result<Option<String>, String> {
        let (handler, is_needed) = match &stage.function.value {
            Function::Python(handler) => (handler, stage.requirements.is_none()),
            Function::Lambda(words) if words.iter().any(|word| word.contains("awslambdaric")) => {
                (&words[words.len() - 1], false)
            }
            _ => return Ok(None),
        };
        let top = handler.split(['.', ':', '/']).find(|word| !word.is_empty()).unwrap_or("app");
        let file = format!("{top}.py");
        let found =
            [(self.folder.join(&file).is_file(), &*file), (self.folder.join(top).is_dir(), top)]
                .into_iter()
                .find(|(is_there, _)| *is_there);
        if is_needed && found.is_none() {
            Err(file)
        } else {
            Ok(found.map(|(_, name)| name.into()))
        }
    }

    fn is_virtual_environment(&self, program: &str) -> bool {
        let marker =
            Path::new(program).parent().and_then(Path::parent).map(|root| root.join("pyvenv.cfg"));
        marker.is_some_and(|marker| marker.is_relative() && self.folder.join(marker).exists())
    }

    fn missing(&self, name: &str, span: Range<usize>) -> Mistake {
        let path = self.folder.join(name);
        let neighbours: Vec<String> = (path.parent().and_then(|folder| fs::read_dir(folder).ok()))
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect();
        let neighbours: Vec<&str> = neighbours.iter().map(String::as_str).collect();
        let wanted = path.file_name().unwrap_or_default().to_string_lossy();
        let help = match Mistake::nearest(&wanted, &neighbours) {
            _ if path.is_dir() => "it is a folder; name the file in it".into(),
            _ if name.contains('\\') => "write the path with `/`".into(),
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "paths start at this file's folder; does it need building first?".into(),
        };
        Mistake::new(span, format!("there is no file `{name}`"), help)
    }
}

/// The words of a command that can only mean files beside the workflow.
fn files_of_command(words: &[String]) -> Vec<&str> {
    let interprets = |program: &str| {
        let name = program.rsplit('/').next().unwrap_or(program);
        INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    let program = words.first().filter(|program| program.contains('/'));
    let script =
        (words.iter().skip(1).find(|word| !PLAIN_FLAGS.contains(&word.as_str()))).filter(|word| {
            interprets(&words[0])
                && !word.contains([' ', '='])
                && SCRIPTS.iter().any(|s| word.ends_with(s))
        });
    program.into_iter().chain(script).map(String::as_str).filter(|w| !w.starts_with('/')).collect()
}

fn examine(path: &Path) -> Result<BundledFile> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let limit = show_size(MAX_ARTIFACT_SIZE);
    ensure!(metadata.len() <= MAX_ARTIFACT_SIZE as u64, "it is larger than {limit}");
    let (mut file, mut hash) = (BufReader::with_capacity(1 << 16, file), Sha256::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hash.update(chunk);
        let read = chunk.len();
        file.consume(read);
    }
    let digest = <[u8; 32]>::from(hash.finalize()).into();
    Ok(BundledFile { digest, executable: metadata.permissions().mode() & 0o111 != 0 })
}
