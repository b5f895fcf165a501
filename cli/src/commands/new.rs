//! `new`: a folder with a workflow that deploys as it is.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use tactus_model::{is_name, schema};

/// A file's path in the new folder, and its content.
type File = (&'static str, &'static str);

macro_rules! files {
    ($($to:literal = $from:literal),* $(,)?) => {
        &[$(($to, include_str!(concat!("../../../functions/", $from)))),*]
    };
}

const C: &[File] = files!["handler.c" = "templates/c/handler.c", "tactus.h" = "include/tactus.h"];
const GO: &[File] = files!["main.go" = "templates/go/main.go"];
const NODE: &[File] = files!["handler.mjs" = "templates/node/handler.mjs"];
const PYTHON: &[File] = files!["app.py" = "templates/python/app.py"];
/// With the SDK, so that it builds with no network and fits this node.
#[rustfmt::skip]
const RUST: &[File] = files![
    "Cargo.toml" = "templates/rust/manifest.toml",
    "src/lib.rs" = "templates/rust/lib.rs",
    "tactus-sdk/Cargo.toml" = "rust/Cargo.toml",
    "tactus-sdk/src/abi/native.rs" = "rust/src/abi/native.rs",
    "tactus-sdk/src/abi/wasm.rs" = "rust/src/abi/wasm.rs",
    "tactus-sdk/src/event.rs" = "rust/src/event.rs",
    "tactus-sdk/src/lib.rs" = "rust/src/lib.rs",
    "tactus-sdk/src/lifecycle.rs" = "rust/src/lifecycle.rs",
];

#[derive(clap::Args)]
pub struct New {
    /// The folder to make, whose name is the workflow's
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The language of its function
    #[arg(long, value_enum)]
    lang: Language,
    /// Build it as WASM (Rust, C and Go)
    #[arg(long)]
    wasm: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Rust,
    C,
    Go,
    Python,
    Node,
}

pub fn run(New { folder, lang, wasm }: New) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    ensure!(
        is_name(&name),
        "{name:?} cannot name a workflow; use up to 63 letters, digits, `-` and `_`"
    );
    let (files, function, build) = match (lang, wasm) {
        (Language::Rust, false) => (
            RUST,
            r#"dlf = "target/release/libhandler.so""#,
            "cargo build --release --target-dir target",
        ),
        (Language::Rust, true) => (
            RUST,
            r#"wasm = "target/wasm32-unknown-unknown/release/handler.wasm""#,
            "cargo build --release --target-dir target --target wasm32-unknown-unknown",
        ),
        (Language::C, false) => {
            (C, r#"dlf = "handler.so""#, "cc -O2 -shared -fPIC handler.c -o handler.so")
        }
        (Language::C, true) => (
            C,
            r#"wasm = "handler.wasm""#,
            "clang -O2 --target=wasm32-wasi -mexec-model=reactor handler.c -o handler.wasm",
        ),
        (Language::Go, false) => {
            (GO, r#"spawn = ["./handler"]"#, "CGO_ENABLED=0 go build -o handler main.go")
        }
        (Language::Go, true) => (
            GO,
            r#"wasm = "handler.wasm""#,
            "GOOS=wasip1 GOARCH=wasm go build -o handler.wasm main.go",
        ),
        (Language::Python, false) => (PYTHON, r#"python = "app:handle""#, ""),
        (Language::Node, false) => (NODE, r#"spawn = ["node", "handler.mjs"]"#, ""),
        (Language::Python | Language::Node, true) => bail!("only Rust, C and Go build as WASM"),
    };
    let build = if build.is_empty() { String::new() } else { format!("build = {build:?}\n") };
    let workflow = format!(
        "#:schema .workflow.schema.json\nname = {name:?}\n\n[[stage]]\nname = \"shout\"\n{function}\n{build}"
    );
    let schema = serde_json::to_string_pretty(&schema::workflow())?;
    let own = [
        ("workflow.toml", &*workflow),
        (".workflow.schema.json", &schema),
        (".gitignore", "/handler\n*.so\n*.wasm\n__pycache__/\n/target/\n"),
    ];
    let shown = folder.display();
    ensure!(
        !fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()),
        "{shown} is there already, and is not empty"
    );
    for (file, content) in own.iter().chain(files) {
        let path = folder.join(file);
        (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&path, content))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprintln!(
        "made {shown}; run it with `tactus dev {shown}`, and call it with `tactus invoke {name} -d hello`"
    );
    Ok(())
}
