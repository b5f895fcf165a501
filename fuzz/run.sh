#!/bin/sh
# Usage: fuzz/run.sh [SECONDS [TARGET…]]
set -eu
cd "$(dirname "$0")/.."
seconds=${1:-60}
if [ $# -gt 1 ]; then shift; else set -- link envelope frames packets files condition json engine wasi cloudevent attach; fi

# With `--workspace`, the dependencies are those that `cargo test` has built already.
RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/rustc.sh cargo build --locked --workspace --example libfuzzer
mkdir -p target/fuzz
cp target/debug/examples/libfuzzer target/fuzz/

# libFuzzer exits without dropping anything.
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
for target; do
    corpus=target/fuzz/$target
    mkdir -p "$corpus"
    [ ! -d "fuzz/seeds/$target" ] || cp "fuzz/seeds/$target"/* "$corpus"
    FUZZ_TARGET=$target target/fuzz/libfuzzer "$corpus" -artifact_prefix="$corpus-" \
        -max_total_time="$seconds" -max_len=1024 -len_control=0 -timeout=10 -rss_limit_mb=512
done
