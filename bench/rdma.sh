#!/bin/sh
# Runs the `adapters` scenario on software RDMA, in the guest kernel. Under emulation only the ratios
# mean anything. Arguments go to the benchmark.
set -eu
cd "$(dirname "$0")/.."

if [ -z "${EMULATED:-}" ]; then
    export GUEST_MODULES='veth crc32_generic rdma_rxe rdma_ucm'
    python=$(python3 -c 'import sys; print(sys.prefix)')
    exec tests/guest/run.sh env EMULATED=1 RDMAV_DRIVERS=rxe PATH="$PWD/.tools/bin:$python/bin:$PATH" bench/rdma.sh "$@"
fi

ip link add roce type veth peer name other
ip address add 192.0.2.1/24 dev roce
ip link set roce up
ip link set other up
rdma link add roce type rxe netdev roce
echo 'a key for a benchmark, of over thirty-two bytes' >/tmp/key
for port in 7400 7500; do
    cat >"/tmp/$port.toml" <<END
name = "n"
cluster = { nats = ["none"], key_file = "key" }
channel = [{ adapter = "rdma", listen = "192.0.2.1:$port", trusted_fabric = true, peers = 1 }]
END
done
exec python3 -m bench adapters --channels /tmp/7400.toml /tmp/7500.toml "$@"
