#!/bin/sh
# Runs the tests of RDMA, taprio and etf on Debian's own kernel, which has them. The other tests of
# the cluster must have run here first. Arguments go to the test binaries.
set -eu
cd "$(dirname "$0")/../.."
built=$(cargo test --locked --workspace --test cluster --test conformance --no-run --message-format=json)
find_test() { echo "$built" | sed -n 's/.*"executable":"\([^"]*\/'"$1"'-[^"]*\)".*/\1/p'; }
cluster=$(find_test cluster)
conformance=$(find_test conformance)
[ -x "$cluster" ] && [ -x "$conformance" ]

export GUEST_MODULES='crc32c_generic veth bridge nf_tables nft_numgen nft_meta_bridge 8021q sch_taprio sch_etf e1000 crc32_generic rdma_rxe rdma_ucm'
export GUEST_WRITABLE="${cluster%/debug/*}/tmp"
# shellcheck disable=SC2016 # it is for the guest's shell
exec tests/guest/run.sh env EMULATED=1 RDMAV_DRIVERS=rxe sh -ec \
    'first=$1 second=$2; shift 2; for tests in "$first" "$second"; do "$tests" --ignored --test-threads=1 "$@"; done' \
    - "$conformance" "$cluster" "$@"
