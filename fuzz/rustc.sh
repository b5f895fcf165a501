#!/bin/sh
# Cargo runs this in place of rustc for the workspace's own crates, so Wasmer is not built again.
case "$*" in
*'--crate-name libfuzzer '*)
    runtime=$(find "$(clang -print-resource-dir)/" -path "*$(uname -m)*" -name 'libclang_rt.fuzzer[-.]*')
    set -- "$@" --cfg fuzzing -Clink-arg="${runtime:?install clang with its libFuzzer}" -Clink-arg=-lstdc++ -Clink-arg=-lc
    ;;
esac
exec "$@" -Copt-level=1 -Cdebug-assertions -Cdebuginfo=0 -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
