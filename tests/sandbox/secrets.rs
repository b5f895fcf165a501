//! Secrets reach the stages that name them, and nothing else.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::{Kind, TACTUS, compile, doing, run, shell};
use crate::hosts::everywhere;

#[test]
fn a_secret_reaches_only_the_stages_that_name_it_and_changes_under_them() {
    everywhere(|site| {
        let node = site.up("");
        let others = shell(
            r#"printf '%s %s ' "$(cat)" "${KEY-none}"; cat /proc/[0-9]*/environ 2>/dev/null | grep -zc "^KEY=" || true"#,
        );
        let stages = [&*(doing(Kind::Dlf, "/env?KEY") + "secrets = ['KEY']"), &others];
        node.deploy("", &stages).fails_with(&["no secret `KEY`", "tactus secret set KEY"]);

        node.write("key.txt", "\u{feff}open sesame\r\n");
        node.cli(&["secret", "set", "KEY", "-f", "key.txt"]).ok();
        node.deploy("timeout = '5m'", &stages).ok();
        assert_eq!(node.call("").text(), "open sesame none 0\n");
        let piped = format!("echo 'é sesame' | '{TACTUS}' secret set KEY");
        run(&mut node.command(&["sh", "-c", &piped])).ok();
        assert_eq!(node.call("").text(), "é sesame none 0\n");

        assert_eq!(node.cli(&["secret", "list"]).ok(), "NAME  USED BY\nKEY   w\n");
        assert_eq!(fs::metadata(node.home("secrets/KEY")).unwrap().mode() & 0o777, 0o600);
        node.cli(&["secret", "remove", "KEY"]).fails_with(&["needed by `w`"]);
        node.cli(&["remove", "w"]).ok();
        node.cli(&["secret", "remove", "KEY"]).ok();
        node.cli(&["secret", "remove", "KEY"]).fails_with(&["no secret is named"]);
        node.cli(&["secret", "set", "../token", "x"]).fails_with(&["cannot name a secret"]);
        node.cli(&["secret", "set", "KEY", ""]).fails_with(&["from 1 byte"]);
    });
}

#[test]
fn a_secret_that_a_function_lets_slip_is_in_no_error_log_or_description() {
    everywhere(|site| {
        let source = r#"#include <stdio.h>
            #include <stdlib.h>
            #include "tactus.h"
            int tactus_handle(tactus_event *e) { return puts(getenv("KEY")), tactus_fail(e, getenv("KEY")); }"#;
        compile(Kind::Dlf, &site.node.write("slip.c", source), &site.node.path("slip.so"), &[]);
        let node = site.up("");
        node.cli(&["secret", "set", "KEY", "first sesame\nsecond sesame"]).ok();
        node.deploy("", &["dlf = 'slip.so'\nsecrets = ['KEY']"]).ok();
        node.call("").problem(502, "[secret KEY]\n[secret KEY]");
        let stored = node.store("", "");
        node.output(&stored).problem(502, "[secret KEY]");
        node.until_logged("s1: [secret KEY]");
        for words in [
            &["logs", "w"][..],
            &["describe", "w"],
            &["describe", "w", "--json"],
            &["secret", "list", "--json"],
            &["runs"],
        ] {
            assert!(!node.cli(words).ok().contains("sesame"), "{words:?}");
        }
    });
}
