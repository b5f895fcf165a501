#!/bin/sh
# Usage: deploy/debian/build.sh [BUILT [FOLDER]]
#
# Writes a Debian package to FOLDER (default: target), and prints its path. BUILT is the folder of
# the binary and the C client; without it, this builds them.
set -eu
repository=$(realpath "$(dirname "$0")/../..")
here=$repository/deploy/debian
built=$(realpath -m "${1:-$repository/target/release}")
folder=$(realpath -m "${2:-$repository/target}")
[ $# -gt 0 ] || (cd "$repository" && cargo build --locked --release -p tactus -p tactus-client-c)

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cd "$root"
umask 022
chmod 755 .
put() { install -D -m 644 "$1" "$2"; }
write() { to=$1 && shift && "$built/tactus" "$@" >made && put made "$to" && rm made; }

install -D -s "$built/tactus" usr/bin/tactus
install -D -s -m 644 -t usr/lib "$built/libtactus_client_c.so"
install -D -m 644 -t usr/include "$repository/functions/include/tactus.h" "$repository/clients/c/include/tactus_client.h"
put "$here/tactus.service" lib/systemd/system/tactus.service
put "$here/node.toml" etc/tactus/node.toml
put "$repository/deploy/grafana.json" usr/share/tactus/grafana.json
put "$repository/LICENSE-MIT" usr/share/doc/tactus/copyright
write usr/share/tactus/node.schema.json schema node
write usr/share/tactus/workflow.schema.json schema workflow
write usr/share/bash-completion/completions/tactus completions bash
write usr/share/zsh/vendor-completions/_tactus completions zsh
write usr/share/fish/vendor_completions.d/tactus.fish completions fish
"$built/tactus" man usr/share/man/man1
gzip -9n usr/share/man/man1/*

version=$("$built/tactus" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
glibc=$(objdump -p usr/bin/tactus | sed -n 's/GLIBC_ABI_DT_RELR/GLIBC_2.36/; s/.*GLIBC_\([0-9.]*\).*/\1/p' | sort -V | tail -n 1)
install -D -t DEBIAN "$here/postinst" "$here/prerm"
echo /etc/tactus/node.toml >DEBIAN/conffiles
echo 'activate-noawait ldconfig' >DEBIAN/triggers
cat >DEBIAN/control <<END
Package: tactus
Version: $version
Architecture: $architecture
Maintainer: The Tactus project
Section: admin
Priority: optional
Depends: libc6 (>= $glibc), libgcc-s1, passwd
Suggests: python3, python3-pip
Description: Serverless workflows for the edge
 Runs chains of small functions over shared memory, under real-time scheduling.
END
package=$folder/tactus_${version}_$architecture.deb
mkdir -p "$folder"
dpkg-deb --root-owner-group -Zgzip --build . "$package" >&2
echo "$package"
