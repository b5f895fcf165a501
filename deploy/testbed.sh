#!/bin/sh
# Usage: deploy/testbed.sh [FOLDER]
#
# Runs three nodes and three NATS servers on this machine's loopback, until Ctrl-C. Their files and
# logs go to FOLDER (default: testbed), from which a second start goes on. It needs nats-server, and
# `tactus` on the PATH or in $TACTUS.
set -eu
tactus=$(realpath "$(command -v "${TACTUS:-tactus}")")
command -v nats-server >/dev/null || { echo "$0: please install nats-server" >&2; exit 1; }
unset TACTUS_URL TACTUS_TOKEN
"$tactus" cluster init "${1:-testbed}" >/dev/null
cd "${1:-testbed}"

nodes=
servers=
# shellcheck disable=SC2086 # they are lists
stop() { kill $nodes 2>/dev/null || true; wait $nodes || true; kill $servers 2>/dev/null || true; wait; }
trap stop EXIT
trap 'exit 0' HUP INT TERM

for n in 1 2 3; do
    nats-server -c "nats-$n.conf" >"nats-$n.log" 2>&1 &
    servers="$servers $!"
    port=$((8070 + 10 * n))
    : >"node-$n.out"
    TACTUS_HOME=home-$n "$tactus" up --config "node-$n.toml" --listen "127.0.0.1:$port" \
        --strict-listen "127.0.0.1:$((port + 1))" --control "127.0.0.1:$((port - 1))" >"node-$n.out" 2>"node-$n.log" &
    nodes="$nodes $!"
done

# A node prints its addresses once it serves.
n=0
for node in $nodes; do
    n=$((n + 1))
    until [ -s "node-$n.out" ]; do
        kill -0 "$node" 2>/dev/null || { cat "node-$n.log" >&2; exit 1; }
        sleep 0.2
    done
done
TACTUS_HOME=home-1 "$tactus" nodes
printf '\nThe nodes serve on ports 8080, 8090 and 8100. In another shell:\n  export TACTUS_HOME="%s"\n' "$PWD/home-1"
wait
