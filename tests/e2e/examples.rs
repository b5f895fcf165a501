//! The examples, deployed as their READMEs say.

use crate::harness::{Node, repository};

/// Deploys an example, and checks its answer to each sample and to a file of the wrong format.
fn example(path: &str, name: &str, samples: &[(&str, &str)], complaint: &str) {
    let node = Node::start();
    let example = |path| repository("functions/examples").join(path).display().to_string();
    node.cli(&["deploy", &example(path)]).ok();
    for &(sample, answer) in samples {
        assert_eq!(node.cli(&["invoke", name, "-f", &example(sample)]).ok().trim_end(), answer);
    }
    node.cli(&["invoke", name, "-d", "something else"]).fails_with(&[complaint]);
}

#[test]
fn vibration() {
    let healthy = r#"{"verdict":"ok","peak_hz":25.0,"amplitude":0.10,"limit":0.2}"#;
    let worn = r#"{"verdict":"alarm","peak_hz":162.5,"amplitude":0.35,"limit":0.2}"#;
    let samples = [("vibration/healthy.wav", healthy), ("vibration/worn.wav", worn)];
    example("vibration", "vibration", &samples, "cannot read the WAV file");
}

#[test]
fn camera() {
    let flawed = concat!(
        r#"{"defects":3,"boxes":[{"x":33,"y":23,"width":15,"height":15},"#,
        r#"{"x":116,"y":51,"width":9,"height":9},{"x":29,"y":79,"width":62,"height":23}]}"#,
    );
    let samples =
        [("camera/clean.png", r#"{"defects":0,"boxes":[]}"#), ("camera/flawed.png", flawed)];
    example("camera", "camera", &samples, "cannot read the PNG file");
}

#[test]
fn text() {
    let samples = [("text/sample.txt", r#"{"matches":20,"sum":1169.891}"#)];
    for (kind, complaint) in
        [("dlf", "a pattern"), ("wasm", "a pattern"), ("wasi", "status 1"), ("spawn", "status 1")]
    {
        example(&format!("text/{kind}.toml"), &format!("text-{kind}"), &samples, complaint);
    }
}
