#!/bin/sh
# Runs the sandbox's tests on Debian's own kernel, which is older than most. They must have run here
# first, and so built their Go program. Arguments go to the test binary.
set -eu
cd "$(dirname "$0")/../.."
tests=$(cargo test --locked --workspace --test sandbox --no-run --message-format=json |
    sed -n 's/.*"executable":"\([^"]*\/sandbox-[^"]*\)".*/\1/p')
[ -x "$tests" ]
GUEST_WRITABLE=${tests%/debug/*}/tmp exec tests/guest/run.sh env EMULATED=1 "$tests" --include-ignored --test-threads=2 "$@"
