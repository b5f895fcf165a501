#!/bin/sh
# Usage: write.sh TACTUS ARCHIVE
# Packs a state folder with one of everything that a node stores, as `kill -9` leaves it.
# Run it once for each new format. The archives of earlier formats never change.
set -eu
tactus=$(realpath "$1") archive=$(realpath "$2")
cd "$(mktemp -d)"
export TACTUS_HOME="$PWD/home"
"$tactus" up --listen 127.0.0.1:0 --strict-listen 127.0.0.1:0 --control 127.0.0.1:0 &
node=$!
until "$tactus" list 2>/dev/null; do sleep 0.1; done

cat >run.sh <<'SCRIPT'
body=$(cat)
[ "$body" != fail ] || exit 3
[ "$body" != hold ] || until [ -e "$TACTUS_STATE/go" ]; do sleep 0.1; done
printf 'content-type=text/plain\nbody=%s\n' "$body" >"$TACTUS_SET"
printf '%s %s' "$(cat version)" "$body"
SCRIPT

# NAME, VERSION, DELIVERY, and flags for the deploy.
deploy() {
    echo "$2" >version
    cat >workflow.toml <<TOML
name = "$1"
delivery = "$3"
keep = { succeeded = "100y", failed = "100y" }

[[stage]]
name = "s"
spawn = ["sh", "run.sh"]
files = ["version"]
next = [{ when = "attributes.body == 'drop'", to = "drop" }, { to = "end" }]
TOML
    shift 3
    "$tactus" deploy . "$@"
}

# The status to wait for, and the arguments of the call.
store() {
    status=$1
    shift
    run=$("$tactus" invoke --async "$@")
    until "$tactus" runs show "$run" | grep -q "^status *$status"; do sleep 0.1; done
    echo "$run" >>home/state/w/ids
}

deploy w v1 at-least-once
store succeeded w -d "done" --idempotency-key first
store succeeded w -d drop
store failed w -d fail
deploy w v2 at-least-once
deploy w v3 at-least-once --canary 25
store running w -d hold --key sensor
store queued w -d next --key sensor
deploy once v1 at-most-once
store running once -d hold
kill -9 "$node"
wait "$node" || true
tar -czf "$archive" -C home --sparse --owner=0 --group=0 --numeric-owner --exclude=./run --exclude=./token --exclude=./url .
chmod -R u+w .
rm -r "$PWD"
