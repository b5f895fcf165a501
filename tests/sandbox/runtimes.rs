//! Ordinary programs, with nothing done to suit the sandbox.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::harness::{repository, run, shell};
use crate::hosts::everywhere;

const PYTHON: &str = r#"
import asyncio, concurrent.futures, json, os, shutil, sqlite3, ssl, subprocess, sys, tempfile
import numpy

with tempfile.TemporaryDirectory() as folder:
    shutil.copy2(__file__, folder)
    sqlite3.connect(os.path.join(os.environ["TACTUS_STATE"], "db")).execute("create table t (a)").connection.commit()
ssl.create_default_context()
asyncio.run(asyncio.sleep(0))
subprocess.run([sys.executable, "-c", "pass"], check=True)
matrix = numpy.array(json.load(sys.stdin))
print(concurrent.futures.ThreadPoolExecutor().submit(lambda: int((matrix @ matrix).sum())).result(), end="")
"#;

#[test]
fn python_with_numpy_runs_from_a_virtual_environment_in_the_users_home() {
    everywhere(|site| {
        let (venv, key) = (site.personal("venvs/vision"), site.personal("venvs/vision/notes"));
        run(Command::new("/usr/bin/python3").args(["-m", "venv", "--without-pip"]).arg(&venv)).ok();
        let packages = fs::read_dir(venv.join("lib"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
            .join("site-packages");
        run(Command::new("cp").arg("-r").arg(repository(".tools/numpy/.")).arg(packages)).ok();
        fs::write(&key, "no part of Python").unwrap();
        site.node.write("square.py", PYTHON);
        let node = site.up("");
        let python = json!(venv.join("bin/python"));
        node.deploy("timeout = '5m'", &[&format!("spawn = [{python}, 'square.py']")]).ok();
        let reply = node.post("", "[[1, 2], [3, 4]]");
        assert_eq!(reply.body, b"54", "{}", node.cli(&["logs", "w"]).stdout);
        node.deploy(
            "timeout = '5m'",
            &[&format!(
                "spawn = [{python}, '-c', 'import sys; open(sys.argv[1])', {}]",
                json!(key)
            )],
        )
        .ok();
        node.call("").problem(502, "status 1");
    });
}

#[test]
fn a_program_runs_through_a_version_managers_shim() {
    everywhere(|site| {
        let manager = site.personal(".toolenv");
        let shim = format!(
            "#!/bin/sh\nexec '{}'/versions/\"$(cat '{0}/version')\"/bin/tool",
            manager.display()
        );
        for (name, content) in [
            ("shims/tool", &*shim),
            ("version", "2"),
            ("versions/2/bin/tool", "#!/bin/sh\necho two"),
        ] {
            site.node.write(manager.join(name).to_str().unwrap(), content);
        }
        site.node.write("script", "#!/usr/bin/env tool\n");
        let node = site.up("");
        let search = json!(format!("{}:/usr/bin:/bin", manager.join("shims").display()));
        node.deploy("", &[&format!("spawn = ['./script']\nenv.PATH = {search}")]).ok();
        assert_eq!(node.call("").text(), "two\n");
    });
}

#[test]
fn node_go_and_the_shell_run() {
    let (source, go) = (
        repository("tests/functions/words.go"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("words"),
    );
    // An emulated machine would take minutes over it, and finds it built.
    let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    if changed(&go) < changed(&source) {
        run(Command::new("go").args(["build", "-o"]).args([&go, &source]).env("CGO_ENABLED", "0"))
            .ok();
    }
    everywhere(|site| {
        fs::copy(&go, site.node.path("words")).unwrap();
        site.node.write("data/unit", "mm");
        site.node.write(
            "twice.js",
            r#"
            const fs = require("fs"), { words } = JSON.parse(fs.readFileSync(0));
            fs.writeFileSync(require("os").tmpdir() + "/n", String(2 * words));
            process.stdout.write(require("child_process").execSync('cat "$TMPDIR/n"'));"#,
        );
        let node = site.up("");
        let script = r#"set -e; cd "$(mktemp -d)"; cat >n; cp -p n m; sed -i 's/$/!/' m; tar -cf t m; rm m; tar -xf t; echo log >/dev/stderr; bash -c 'cat <(sort m) <<<x'"#;
        node.deploy(
            "timeout = '5m'",
            &[
                "spawn = ['./words']\nfiles = ['data']",
                "spawn = ['node', 'twice.js']",
                &shell(script),
            ],
        )
        .ok();
        let reply = node.post("", "one two three");
        assert_eq!(reply.body, b"6!\n", "{}", node.cli(&["logs", "w"]).stdout);
    });
}
