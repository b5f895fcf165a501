#!/bin/sh
# Usage: transports/install.sh [FOLDER]
#
# Builds the channel plugins whose libraries are present, and installs them in FOLDER. By default that
# is where the `tactus` on the PATH looks for them. PROFILE picks Cargo's profile (default: release).
set -eu

if [ $# -gt 0 ]; then
    folder=$1
else
    tactus=$(command -v tactus) || { echo "$0: no tactus on the PATH; name a folder" >&2; exit 2; }
    folder=${TACTUS_PLUGINS:-$(dirname "$(realpath "$tactus")")/../lib/tactus}
fi
folder=$(realpath -m "$folder")
cd "$(dirname "$0")/.."
export PKG_CONFIG_PATH="${PKG_CONFIG_PATH:-$PWD/.tools/pkgconfig}"

packages=
# want NAME 'PKG-CONFIG PACKAGES' 'DEBIAN PACKAGES' [PROGRAM]
want() {
    if pkg-config --exists "$2" && command -v "${4:-cc}" >/dev/null; then
        packages="$packages --package=tactus-$1"
    else
        echo "skipped $1, which needs $3 (on Debian)" >&2
    fi
}
want dpdk libdpdk libdpdk-dev
want xdp 'libxdp libbpf' 'libxdp-dev libbpf-dev clang' clang
want rdma 'librdmacm libibverbs' 'librdmacm-dev ibverbs-providers'
[ -n "$packages" ] || exit 1

# shellcheck disable=SC2086 # it is a list
built=$(cargo build --locked --profile "${PROFILE:-release}" --message-format=json-render-diagnostics $packages)
echo "$built" | grep -o '"[^"]*/libtactus_[a-z]*\.so"' | tr -d '"' | sort -u | while read -r plugin; do
    # It replaces the file, and so leaves a running node's copy alone.
    install -D -m 644 -t "$folder" "$plugin"
    echo "installed $folder/${plugin##*/}"
done
