//! Runs each fuzz target on the same inputs every time: its seeds with a few edits, or else noise.

use std::path::Path;
use std::{fs, panic};

use rand::prelude::*;
use tactus_fuzz::TARGETS;

fn check(name: &str, cases: usize) {
    let (_, target) = TARGETS.iter().find(|target| target.0 == name).expect("a target");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut seeds: Vec<_> = files.flat_map(|file| fs::read(file.path())).collect();
    seeds.sort();
    let rng = &mut StdRng::seed_from_u64(1);
    let made = (0..cases).map(|_| if seeds.is_empty() { noise(rng) } else { edit(&seeds, rng) });
    for input in seeds.iter().cloned().chain(made) {
        assert!(panic::catch_unwind(|| target(&input)).is_ok(), "on {}", input.escape_ascii());
    }
}

fn noise(rng: &mut StdRng) -> Vec<u8> {
    (0..rng.random_range(0..1024)).map(|_| rng.random()).collect()
}

/// Changes whole words, as a changed byte seldom gets past the syntax.
fn edit(seeds: &[Vec<u8>], rng: &mut StdRng) -> Vec<u8> {
    let seed = &seeds[rng.random_range(0..seeds.len())];
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let all: Vec<_> = seed.chunk_by(|a, b| is_word(a) && is_word(b)).collect();
    let (mut words, stray) = (all.clone(), [rng.random()]);
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..all.len());
        let alike = all.iter().filter(|word| is_word(&word[0]) == is_word(&all[at][0]));
        words[at] = match rng.random_range(0..8) {
            0 => b"",
            1 => &stray,
            2 => b"9223372036854775807",
            _ => alike.choose(rng).expect("the word itself"),
        };
    }
    words.concat()
}

macro_rules! tests {
    ($($name:ident: $cases:literal),*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), $cases);
        }
    )*};
}

tests!(link: 2000, envelope: 20_000, frames: 5000, packets: 5000, files: 1500, condition: 1000, json: 5000, engine: 1000, wasi: 1000, cloudevent: 3000, attach: 300);
