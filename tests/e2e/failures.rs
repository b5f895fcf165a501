//! `retry`, `catch`, and what a failed branch does to the others.

use crate::harness::{Kind, Node, doing, eventually, is_alive, shell};

const REPORT: &str = r#"echo "$TACTUS_ERROR_STAGE $TACTUS_ERROR_KIND $TACTUS_ERROR_ATTEMPTS $(cat) $TACTUS_SPOILT: $TACTUS_ERROR""#;

#[test]
fn a_retry_gets_the_original_input_however_the_first_attempt_ended() {
    for kind in [Kind::Dlf, Kind::Wasm] {
        let node = Node::start();
        for how in ["fail", "crash", "spin"] {
            // The WASM stage before it shares its worker, and must not run again.
            let spoil =
                doing(kind, &format!("/spoil?{how}")) + "retry.attempts = 2\ntimeout = '2s'";
            node.deploy(
                "",
                &[
                    &shell(r#"printf x >>"$TACTUS_STATE/calls"; cat"#),
                    &doing(Kind::Wasm, "/next"),
                    &spoil,
                ],
            )
            .ok();
            assert_eq!(node.post("", "abc").text(), "bbc", "{kind:?} {how}");
            std::fs::remove_file(node.home("state/w/mended")).unwrap();
            node.until_arena_is_empty();
        }
        assert_eq!(node.state("calls"), "xxx");
    }
}

#[test]
fn a_catch_gets_the_original_input_and_the_error() {
    for (how, error) in [
        ("fail", "failed 1 bbc : as asked"),
        ("crash", "failed 1 bbc : the worker died of signal"),
        ("spin", "timeout 1 bbc : the stage passed its timeout of 2s"),
    ] {
        let spoil = doing(Kind::Dlf, &format!("/spoil?{how}")) + "catch = 's3'\ntimeout = '2s'";
        let node = Node::with(
            "",
            &[&(doing(Kind::Wasm, "/next") + "next = 's2'"), &spoil, &shell(REPORT)],
        );
        let caught = node.post("", "abc").text();
        assert!(caught.starts_with(&format!("s2 {error}")), "{caught}");
        assert_eq!(node.post("", "abc").text(), "bbc");
    }
}

#[test]
fn a_stage_is_called_as_often_as_its_retry_says_and_else_once() {
    let failing = shell(r#"printf x >>"$TACTUS_STATE/calls"; kill -9 $PPID"#);
    let node = Node::with("", &[&failing]);
    node.call("").problem(502, "signal 9");
    assert_eq!(node.state("calls"), "x");
    node.deploy("", &[&(failing + "retry = { attempts = 4, backoff = '1ms' }")]).ok();
    node.call("").problem(502, "in the last of 4 attempts");
    assert_eq!(node.state("calls"), "xxxxx");
}

#[test]
fn a_failed_branch_or_element_ends_the_others_and_frees_what_they_held() {
    let sleeper =
        r#"echo $$ >"$TACTUS_STATE/new"; mv "$TACTUS_STATE/new" "$TACTUS_STATE/pid"; sleep 1000"#;
    let failing = r#"until [ -e "$TACTUS_STATE/pid" ]; do sleep .01; done; exit 3"#;
    let fork = shell("cat") + "next = { all = ['s2', 's3'], join = 's4' }";
    let branches =
        Node::with("timeout = '1h'", &[&fork, &shell(sleeper), &shell(failing), &shell("cat")]);
    assert_eq!(branches.post("", "[1, 2]").problem(502, "status 3")["stage"], "s3");

    let each = shell(&format!(r#"if [ "$(cat)" = 1 ]; then {sleeper}; else {failing}; fi"#));
    let elements =
        Node::with("timeout = '1h'", &[&(each + "each = true\ncatch = 's2'"), &shell(REPORT)]);
    let caught = elements.post("", "[1, 2]").text();
    assert_eq!(caught, "s1 failed 1 [1, 2] : element 1: the program exited with status 3\n");

    for node in [branches, elements] {
        eventually("the sibling is killed", || {
            !is_alive(node.state("pid").trim().parse().unwrap())
        });
        node.until_arena_is_empty();
    }
}

#[test]
fn the_timeout_of_a_run_stops_all_its_branches_and_is_not_caught() {
    let spin = doing(Kind::Dlf, "/spin") + "catch = 's4'\nretry.attempts = 9";
    let node = Node::with(
        "timeout = '1s'",
        &[&(shell("cat") + "next.all = ['s2', 's3']"), &spin, &spin, &shell("cat")],
    );
    node.call("").problem(504, "the run passed its timeout");
    node.until_arena_is_empty();
}
