//! `new`, `dev`, the schemas, completions and manual pages.

use std::fs;
use std::process::Command;

use crate::harness::{Node, TACTUS, repository, run};
use crate::support::{Background, python_node, script};

fn a_new_workflow_shouts(language: &str, forms: &[&[&str]]) {
    let node = python_node(&[]);
    for form in forms {
        node.cli(&[&["new", "work/w", "--lang", language], *form].concat()).ok();
        let mut deploy = node.command(&[TACTUS, "deploy", "work/w"]);
        // That is the compiler which has the WASM target, if the usual one lacks it.
        let other = repository(".tools/rust/bin/rustc");
        deploy.envs((!form.is_empty() && other.exists()).then_some(("RUSTC", other)));
        run(&mut deploy).ok();
        assert_eq!(node.post("", "hello").text(), "HELLO");
        node.cli(&["new", "work/w", "--lang", "c"]).fails_with(&["is not empty"]);
        fs::remove_dir_all(node.path("work")).unwrap();
    }
}

#[test]
fn new_in_rust() {
    a_new_workflow_shouts("rust", &[&[], &["--wasm"]]);
}

#[test]
fn new_in_c() {
    a_new_workflow_shouts("c", &[&[], &["--wasm"]]);
}

#[test]
fn new_in_go() {
    a_new_workflow_shouts("go", &[&[], &["--wasm"]]);
}

#[test]
fn new_in_python_and_node() {
    ["python", "node"].into_iter().for_each(|language| a_new_workflow_shouts(language, &[&[]]));
    Node::stopped()
        .cli(&["new", "w", "--lang", "node", "--wasm"])
        .fails_with(&["only Rust, C and Go"]);
}

#[test]
fn dev_starts_a_node_and_deploys_each_save_that_builds() {
    let node = Node::stopped();
    node.cli(&["new", "w", "--lang", "c"]).ok();
    let ports = ["--listen", "--strict-listen", "--control"].map(|flag| [flag, "127.0.0.1:0"]);
    let dev =
        Background::start(node.command(&[&[TACTUS, "dev", "w"], ports.as_flattened()].concat()));
    dev.until("version 1 serves");
    let source = fs::read_to_string(node.path("w/handler.c")).unwrap();
    node.write("w/handler.c", source.replace("toupper(", "toupper(("));
    dev.until("the build of stage `shout` failed");
    assert_eq!(node.cli(&["invoke", "w", "-d", "Hi"]).ok(), "HI");
    node.write(
        "w/handler.c",
        format!(
            "#include <stdio.h>\n{}",
            source.replace("toupper", "tolower").replace("return 0", "return !puts(\"called\")")
        ),
    );
    dev.until("version 2 serves");
    assert_eq!(node.cli(&["invoke", "w", "-d", "Hi"]).ok(), "hi");
    dev.until("v2 shout: called");
    assert_eq!(node.describe()["version"], 2);
}

#[test]
fn the_schemas_take_every_file_of_the_project_and_refuse_slips() {
    let node = Node::stopped();
    for subject in ["workflow", "node"] {
        node.write(subject, node.cli(&["schema", subject]).ok());
    }
    let checker = r#"
import json, pathlib, re, sys, tomllib, jsonschema
root = pathlib.Path(sys.argv[1])
schemas = {name: jsonschema.Draft7Validator(json.load(open(name))) for name in ("workflow", "node")}
for schema in schemas.values(): schema.check_schema(schema.schema)
texts = [file.read_text() for file in [*root.glob("functions/examples/**/workflow.toml"),  root / "deploy/debian/node.toml"]]
texts += [block for page in root.glob("docs/*.md") for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)]
checked = 0
for document in map(tomllib.loads, (text for text in texts if not text.startswith(("next", "[lib]", "[dependencies]")))):
    is_workflow = {"stage", "trigger", "sink"} & document.keys()
    if is_workflow or document.keys() & schemas["node"].schema["properties"].keys() - {"name", "channel"}:
        schemas["workflow" if is_workflow else "node"].validate({"name": "w", **document})
        checked += 1
assert checked > 15, checked
for name, slip in [("workflow", "name='w'\ncolour=1"), ("workflow", "name='w'\n[[stage]]\nname='s'\nspawn='cat'"), ("workflow", "name='w'\n[[trigger]]\nkind='mqt'"), ("node", "roles=['chief']")]:
    assert not schemas[name].is_valid(tomllib.loads(slip)), slip
"#;
    script(&node, checker, &[repository("").to_str().unwrap()]).ok();
}

#[test]
fn bash_completes_commands_and_each_has_a_manual_page() {
    let node = Node::stopped();
    let complete = "COMP_WORDS=(tactus \"$1\") COMP_CWORD=1; _tactus tactus \"$1\" tactus; echo ${COMPREPLY[*]}";
    let script = node.cli(&["completions", "bash"]).ok() + complete;
    let script = node.write("complete.sh", script);
    let offered = |start| run(Command::new("bash").arg(&script).arg(start)).ok();
    assert_eq!([offered("to"), offered("w")], ["top topic\n", "\n"]);
    node.cli(&["man", "pages"]).ok();
    assert!(
        fs::read_to_string(node.path("pages/tactus-topic-sub.1")).unwrap().contains(r"\-\-count")
    );
}
