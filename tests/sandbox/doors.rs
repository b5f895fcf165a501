//! Who may come in, and what a caller or a function can make others see.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Kind, Node, Ran, TACTUS, probe, run, send, shell};
use crate::hosts::everywhere;

const TLS: &str = "[tls]\ncert = 'node.crt'\nkey = 'node.key'";

/// As the manual does it.
fn certify(node: &Node) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=cell-1 \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout node.key -out node.crt";
    run(Command::new("openssl").args(request.split_whitespace()).current_dir(node.path(""))).ok();
}

fn curl(node: &Node, arguments: &[&str]) -> Ran {
    run(node.command(&["curl", "-sS", "--noproxy", "*", "--cacert", "node.crt"]).args(arguments))
}

#[test]
fn with_a_certificate_every_port_speaks_tls() {
    everywhere(|site| {
        certify(&site.node);
        let node = site.up(TLS);
        let deployed = node.deploy_as("w", "qos = 'strict'", &probe(Kind::Dlf));
        assert!(deployed.starts_with("https://"));
        for (url, version) in [(&deployed, "--http1.1"), (&node.url(""), "--http2")] {
            assert_eq!(curl(&node, &[version, "-d", "abc", &format!("{url}/next")]).ok(), "bbc");
        }
        send("POST", &node.url("").replace("https", "http"), &[], "abc").problem(400, "needs TLS");

        let token = fs::read_to_string(node.home("token")).unwrap();
        let remote = |url: &str, ca: &str| {
            run(node.command(&[TACTUS, "list"]).envs([
                ("TACTUS_URL", url),
                ("TACTUS_TOKEN", &token),
                ("TACTUS_CA", ca),
            ]))
        };
        let control = node.control.replace("http", "https");
        assert!(remote(&control, "node.crt").ok().contains("strict"));
        remote(&control, "").fails_with(&["certificate"]);
        // It is refused before any name is looked up.
        remote("http://node.invalid:8079", "").fails_with(&["in the clear"]);

        // A reload brings a new certificate, and a broken one changes nothing.
        certify(&node);
        assert_eq!(curl(&node, &[&deployed]).code, Some(60));
        node.cli(&["reload"]).ok();
        node.write("node.key", "garbage");
        node.cli(&["reload"]).fails_with(&["cannot read a private key"]);
        assert_eq!(curl(&node, &["-d", "abc", &deployed]).ok(), "abc");
    });
}

#[test]
fn the_ports_are_on_loopback_and_the_control_port_leaves_it_only_with_tls() {
    let node = Node::stopped();
    assert_eq!(node.cli(&["up", "--help"]).ok().matches("127.0.0.1:80").count(), 3);
    node.cli(&["up", "--control", "0.0.0.0:0"]).fails_with(&["needs TLS anywhere but on loopback"]);

    // In a network of its own, with an address that is not loopback's and a client beside it.
    certify(&node);
    node.write("node.toml", TLS);
    let script = r#"
        ip link set lo up && ip address add 192.0.2.1 dev lo && ip address add 192.0.2.2 dev lo
        "$0" up --config node.toml --control 192.0.2.1:8079 >/dev/null &
        until "$0" list >/dev/null 2>&1; do kill -0 $! || exit; sleep .05; done
        for scheme in http https; do
            curl -sk --noproxy '*' --interface 192.0.2.2 -H "Authorization: Bearer $(cat "$TACTUS_HOME/token")" $scheme://192.0.2.1:8079/v1/workflows
        done
        kill $!; wait"#;
    let answers = run(&mut node.command(&[
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        script,
        TACTUS,
    ]))
    .ok();
    assert!(answers.ends_with("this port needs TLS; use https://\"}\n[]"), "{answers}");
}

#[test]
fn a_workflow_with_auth_needs_its_token_and_never_sees_it() {
    everywhere(|site| {
        let node = site.up("");
        node.cli(&["secret", "set", "CALLERS", "let me in"]).ok();
        node.deploy("qos = 'strict'\nauth.secret = 'CALLERS'", &[&probe(Kind::Dlf)]).ok();
        let call = |url: &str, token: &str| send("GET", url, &[("authorization", token)], ());
        let stored = node.offer("", &[("authorization", "Bearer let me in")], "abc").run();
        for port in [&node.listen, &node.strict_listen] {
            for path in ["/invoke/w/get?header.authorization".into(), format!("/runs/{stored}")] {
                let url = format!("{port}{path}");
                for wrong in
                    ["", "Bearer ", "Bearer let me i", "Bearer let me in!", "Basic  let me in"]
                {
                    call(&url, wrong).problem(401, "needs its token");
                }
                let answer = call(&url, "bearer let me in").text();
                assert!(answer == "(none)" || answer.contains(&stored), "{answer}");
            }
        }
        node.offer("", &[], "").problem(401, "needs its token");
        assert_eq!(node.cli(&["invoke", "w/env?CALLERS", "-d", ""]).ok(), "(none)");
        let token = fs::read_to_string(node.home("token")).unwrap();
        call(&node.url(""), &format!("Bearer {}", token.trim())).problem(401, "needs its token");
        call(&format!("{}/v1/node", node.control), "Bearer let me in").problem(401, "node's token");

        node.cli(&["secret", "set", "CALLERS", "new"]).ok();
        assert_eq!(
            ["Bearer let me in", "Bearer new"].map(|token| call(&node.url(""), token).status),
            [401, 200]
        );
        node.cli(&["remove", "w"]).ok();
        call(&format!("{}/runs/{stored}/output", node.listen), "").problem(401, "needs its token");
        assert_eq!(node.cli(&["runs", "output", &stored]).ok(), "abc");
    });
}

#[test]
fn a_caller_forges_no_attribute_and_guesses_no_run() {
    everywhere(|site| {
        let node = site.up("");
        node.deploy("", &[&shell(r#"echo "$TACTUS_RUN $TACTUS_WORKFLOW $TACTUS_PATH ${TACTUS_ERROR-none} $TACTUS_HEADER_X_USER""#)]).ok();
        let forged =
            ["run", "tactus-run", "workflow", "path", "error", "response.status", "x_user"]
                .map(|name| (name, "500"));
        let reply = send(
            "POST",
            &node.url("/%00run%00x"),
            &[&[("x-user", "proxy")], &forged[..]].concat(),
            "",
        );
        let id = reply.header("tactus-run")[0].to_owned();
        assert_eq!(reply.text(), format!("{id} w /%00run%00x none proxy\n"));

        // Neighbouring ids differ in about half of their last 84 bits.
        let bits = [(); 9].map(|()| u128::from_str_radix(&node.store("", ""), 16).unwrap() << 44);
        assert!(bits.windows(2).all(|pair| (pair[0] ^ pair[1]).count_ones() > 12));
    });
}

#[test]
fn a_function_injects_no_header_and_steers_no_terminal() {
    everywhere(|site| {
        let node = site.up("");
        node.deploy(
            "",
            &[&shell(r#"printf 'response.header.x-a=1\rSet-Cookie: b=2\n' >"$TACTUS_SET""#)],
        )
        .ok();
        let reply = node.call("");
        assert!(reply.header("set-cookie").is_empty());
        reply.problem(502, "control characters");

        node.deploy("", &[&shell(r"printf '\033[2J\302\233done' | tee /dev/stderr")]).ok();
        let on_a_terminal = "import pty, sys; pty.spawn(sys.argv[1:])";
        let invoked = run(&mut node.command(&[
            "/usr/bin/python3",
            "-c",
            on_a_terminal,
            TACTUS,
            "invoke",
            "w",
            "-d",
            "",
        ]))
        .ok();
        node.until_logged("done");
        for shown in
            [invoked, node.cli(&["logs", "w"]).ok(), node.cli(&["logs", "w", "--json"]).ok()]
        {
            assert!(shown.contains("done") && !shown.contains(['\x1b', '\u{9b}']), "{shown:?}");
        }
    });
}

#[test]
fn an_upload_stays_in_its_folder() {
    everywhere(|site| {
        let outside = site.personal("planted");
        let node = site.up("");
        // A link is uploaded as the file that it leads to, so there is none to write through.
        node.write("real/file", "abc");
        std::os::unix::fs::symlink("real", node.path("link")).unwrap();
        node.deploy("", &[&(shell("find . -type l; cat link/file") + "files = ['link']")]).ok();
        assert_eq!(node.call("").text(), "abc");

        let token = format!("Bearer {}", fs::read_to_string(node.home("token")).unwrap().trim());
        let file =
            json!({ "digest": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" });
        let absolute = outside.to_str().unwrap();
        for (path, status) in [
            (absolute.into(), 201),
            (format!("{}{}", "../".repeat(30), &absolute[1..]), 201),
            (format!("a/../..{absolute}"), 422),
            ("../".repeat(40) + "a", 422),
        ] {
            let bundle = json!({ "source": "name = 'w'\nstage = [{ name = 's', spawn = ['true'] }]", "files": { &path: file } });
            let headers = [("authorization", &*token), ("content-type", "application/json")];
            assert_eq!(
                send(
                    "POST",
                    &format!("{}/v1/workflows", node.control),
                    &headers,
                    bundle.to_string()
                )
                .status,
                status,
                "{path}"
            );
            assert!(!outside.exists());
        }
    });
}
