//! Every import that a module can have, called through a real instance with any arguments.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use tactus_model::{Course, Plan, Task, attributes, tables};
use tactus_protocol::{Job, Link};
use tactus_shm::{Arena, Buffer, Shared};
use tactus_worker::fuzzing::Host;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::Dice;

/// Each call's arguments: `d`escriptor, `f`older, `p`ointer, `n`umber, `w`ide number, a `s`tring
/// with its length, or `v`ectors with their count.
const WASI: &str = "args_get:pp args_sizes_get:pp clock_res_get:np clock_time_get:nwp \
    environ_get:pp environ_sizes_get:pp fd_close:d fd_datasync:d fd_fdstat_get:dp \
    fd_filestat_get:dp fd_filestat_set_size:dw fd_pread:dvwp fd_prestat_dir_name:dpn \
    fd_prestat_get:dp fd_pwrite:dvwp fd_read:dvp fd_readdir:fppwp fd_seek:dwnp fd_sync:d \
    fd_tell:dp fd_write:dvp path_create_directory:fs path_filestat_get:fnsp path_open:fnsnwwnp \
    path_remove_directory:fs path_rename:fsfs path_symlink:sfs path_unlink_file:fs \
    poll_oneoff:ppnp random_get:pn sched_yield:";
/// After a second colon, what one returns.
const TACTUS: &str = "read:p: write:pp: forward:: get:spn set:ss: fail:pn: size: part:spn";

const MAX_BODY: usize = 1024;
const WRITABLE: [&str; 2] = ["tmp", "state"];
const SECRET: &[u8] = b"what lies outside";

fn calls() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let of = |module, list: &'static str| {
        list.split(' ').flat_map(|call| call.split_once(':')).map(move |(a, b)| (module, a, b))
    };
    of("wasi_snapshot_preview1", WASI).chain(of("tactus", TACTUS))
}

/// It exports a function for each import, which passes its arguments on.
fn module() -> String {
    let (mut imports, mut exports) = (String::new(), String::new());
    for (module, name, shape) in calls() {
        let types = shape.chars().flat_map(|kind| match kind {
            'w' => &["i64"][..],
            's' | 'v' => &["i32", "i32"],
            ':' => &[],
            _ => &["i32"],
        });
        let types: Vec<_> = types.copied().collect();
        let result = if shape.ends_with(':') { "" } else { "i32" };
        let signature = format!("(param {}) (result {result})", types.join(" "));
        let arguments: String = (0..types.len()).map(|n| format!("local.get {n} ")).collect();
        imports += &format!(r#"(import "{module}" "{name}" (func ${name} {signature}))"#);
        exports += &format!(r#"(func (export "{name}") {signature} {arguments} call ${name})"#);
    }
    format!(r#"(module {imports} {exports} (memory (export "memory") 1))"#)
}

fn scalar(dice: &mut Dice, kind: char) -> u64 {
    match (kind, dice.below(4) > 0) {
        // The folders are 3 to 5, and what is opened comes after them.
        ('d', true) => dice.pick(&[0, 1, 6, 6, 6, 7]),
        ('f', true) => dice.pick(&[3, 4, 5]),
        ('n', true) => dice.pick(&[0, 1]),
        ('p' | 'w', _) => dice.number(256),
        _ => dice.number(16),
    }
}

struct Rig {
    top: TempDir,
    /// Deeper in `top` than any path here climbs, so that even an escape stays in `top`.
    home: PathBuf,
    arena: Arena,
    link: Shared<Link>,
    host: Host,
    calls: Vec<(&'static str, &'static str, &'static str)>,
}

thread_local!(static RIG: Rig = Rig::new());

pub fn wasi(data: &[u8]) {
    RIG.with(|rig| rig.run(&mut Dice::new(data)));
}

impl Rig {
    fn new() -> Self {
        let top = TempDir::new().unwrap();
        let home = top.path().join("1/2/3/4");
        fs::create_dir_all(home.join("files/a")).unwrap();
        fs::write(home.join("files/b"), "uploaded").unwrap();
        fs::write(home.join("secret"), SECRET).unwrap();
        symlink("..", home.join("files/up")).unwrap();
        WRITABLE.iter().for_each(|name| fs::create_dir(home.join(name)).unwrap());
        let plan = format!("name='w'\nmax_body='{MAX_BODY}B'\nstage=[{{name='a',wasm='a'}}]");
        let arena = Arena::new(1 << 16, Default::default()).unwrap();
        let (link, file) = Shared::create("link").unwrap();
        let bell = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let plan = Plan::parse(&plan).unwrap();
        let host = Host::new(&module(), plan, &home, &arena, [file, bell]).unwrap();
        Self { top, home, arena, link, host, calls: calls().collect() }
    }

    fn run(&self, dice: &mut Dice) {
        for folder in WRITABLE.map(|name| self.home.join(name)) {
            for entry in WalkDir::new(&folder).min_depth(1).contents_first(true) {
                let path = entry.unwrap().into_path();
                fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)).unwrap();
            }
            fs::write(folder.join("b"), "written").unwrap();
            symlink("..", folder.join("up")).unwrap();
        }
        let before = self.protected();
        let (joined, part) = (dice.any(), self.arena.copy(b"[1]", 0).unwrap());
        let parts = tables::write_parts([(0, Some(part.range()))].into_iter());
        let given: [&[u8]; 2] = [b"a\0value\0", if joined { &parts } else { b"body" }];
        let [attributes, body] = given.map(|bytes| self.arena.copy(bytes, 0).unwrap());
        let spares = [64, dice.pick(&[64, 4096])].map(|size| self.arena.allocate(size).unwrap());
        let job = Job {
            course: Course::default(),
            task: Task::Run,
            timed: false,
            left: Duration::ZERO,
            start: None,
            attributes: attributes.len(),
            body: body.len(),
            shared_from: None,
            joined,
            blocks: [&attributes, &body, &spares[0], &spares[1]].map(Buffer::block).map(Some),
        };
        let mut guest = self.host.begin(job, dice.any()).unwrap();
        while dice.has_more() {
            // Most calls need something to be open.
            let (module, name, shape) = match dice.below(4) {
                0 => *self.calls.iter().find(|call| call.1 == "path_open").unwrap(),
                _ => dice.pick(&self.calls),
            };
            let arguments = guest.memory(|memory| self.arguments(dice, name, shape, memory));
            self.refuse_blocks();
            let Some(result) = guest.call(name, &arguments) else { break };
            assert!(module == "tactus" || (0..=76).contains(&result), "{name} gave {result}");
            // The usual buffers all end before this.
            assert!(!guest.memory(|memory| memory[..512].windows(8).any(|at| at == &SECRET[..8])));
        }
        self.refuse_blocks();
        let (set, output) = guest.finish();
        assert!(output.len() <= MAX_BODY);
        let mut set = attributes::entries(set.strip_prefix(given[0]).unwrap());
        assert!(set.all(|(key, value)| attributes::is_key(key) && str::from_utf8(value).is_ok()));
        assert_eq!([&*attributes, &*body, &*part], [given[0], given[1], b"[1]"]);
        assert_eq!(self.protected(), before);
    }

    /// Answers the next request for a block before it is made, as no node is there to.
    fn refuse_blocks(&self) {
        while self.link.take_reply().is_some() {}
        let _answered_already = self.link.grant(None);
    }

    fn arguments(&self, dice: &mut Dice, name: &str, shape: &str, memory: &mut [u8]) -> Vec<u64> {
        let (at, noise) = (dice.below(256), dice.bytes(8));
        memory[at..][..noise.len()].copy_from_slice(&noise);
        let mut arguments = Vec::new();
        for (kind, at) in shape.chars().zip((1..).map(|n| n * 4096)) {
            let (bytes, count) = match kind {
                's' => {
                    let text = self.string(dice);
                    (text.clone(), text.len() as u64)
                }
                'v' => {
                    let words = [(); 4].map(|()| (dice.number(256) as u32).to_le_bytes());
                    (words.concat(), dice.number(3))
                }
                ':' => continue,
                _ => {
                    arguments.push(scalar(dice, kind));
                    continue;
                }
            };
            memory[at..][..bytes.len()].copy_from_slice(&bytes);
            // A stray string begins past the end, where it can spell no path of the machine.
            let stray = (dice.below(32) == 31).then(|| dice.any::<u64>() | 1 << 17);
            arguments.extend([stray.unwrap_or(at as u64), count]);
        }
        if name == "poll_oneoff" {
            // One subscription is due at once, so any sleep is one that was not asked for.
            memory.iter_mut().skip(arguments[0] as u32 as usize + 24).take(8).for_each(|b| *b = 0);
        }
        arguments
    }

    fn string(&self, dice: &mut Dice) -> Vec<u8> {
        let words = ["a", "b", "a/", ".", "../", "up/", "secret", "files/", "\0"];
        match dice.below(10) {
            0 => self.home.join("secret").into_os_string().into_encoded_bytes(),
            1 => dice.bytes(8).into_iter().filter(|&byte| byte != b'/').collect(),
            2 => dice.pick(&[".tactus/set", "../secret", "up/secret", "up/files/b"]).into(),
            3..8 => dice.pick(&["a", "b"]).into(),
            _ => dice.phrase(&words, 3).into(),
        }
    }

    /// All but the folders that a stage may write to.
    fn protected(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let is_writable = |path: &Path| WRITABLE.iter().any(|name| path == self.home.join(name));
        let entries = WalkDir::new(&self.top).sort_by_file_name().into_iter();
        let entries = entries.filter_entry(|entry| !is_writable(entry.path())).map(Result::unwrap);
        entries.map(|entry| (entry.path().into(), fs::read(entry.path()).ok())).collect()
    }
}
