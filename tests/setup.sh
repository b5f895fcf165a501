#!/bin/sh
# Installs into .tools/ whatever the tests need and this machine lacks, and any programs that are
# named as arguments, as PROGRAM or PROGRAM=PACKAGE. It needs no root. With --build, installs only what
# the workspace needs to compile; with --guest, only what tests/guest/run.sh needs.
set -eu

cd "$(dirname "$0")/.."
tools=$(realpath -m .tools)
mkdir -p "$tools/bin"
PATH=$tools/bin:$PATH

have() { command -v "$1" >/dev/null; }

# private_apt get|cache ARGUMENT...: runs apt with its state in .tools/, where no root is needed.
private_apt() {
    apt=apt-$1
    shift
    "$apt" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$tools/apt" \
        -o Dir::State::Lists="$tools/apt/lists" -o Dir::State::Status="$tools/apt/status" "$@"
}

# refresh PACKAGE...: fetches the package lists, or asks for the packages where there is no apt.
refresh() {
    have apt-get || { echo "please install: $*" >&2; exit 1; }
    mkdir -p "$tools/apt/lists/partial" "$tools/apt/archives/partial"
    : >"$tools/apt/status"
    private_apt get -qq update
}

# extract PACKAGE...: unpacks packages `into` a folder, and what they need beyond libc and apt's status file.
extract() {
    private_apt get -qq install --download-only --no-install-recommends "$@"
    rm -f "$tools"/apt/archives/libc6_*.deb
    for package in "$tools"/apt/archives/*.deb; do dpkg -x "$package" "${into:-$tools/root}"; done
    rm -r "$tools/apt"
}

# unpack PACKAGE...: unpacks distribution packages, and all that they need but libc.
unpack() {
    refresh "$@"
    extract "$@"
}

# wrap NAME PROGRAM [ARGUMENT]: puts an unpacked program on the tests' PATH.
wrap() {
    libraries=$tools/root/usr/lib/$(uname -m)-linux-gnu:$tools/root/lib/$(uname -m)-linux-gnu
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" %s "$@"\n' "$libraries" "$2" "${3:-}" \
        >"$tools/bin/$1"
    chmod +x "$tools/bin/$1"
}

# forge NAME PACKAGE...: installs from conda-forge.
forge() {
    prefix=$tools/$1
    shift
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

# guest: puts Debian's kernel and a static busybox in .tools/guest/, and QEMU on the tests' PATH.
guest() {
    [ ! -e "$tools/guest/vmlinuz" ] || ! have qemu-system-x86_64 || return 0
    refresh qemu-system-x86 busybox-static linux-image-amd64
    kernel=$(private_apt cache depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
    rm -rf "$tools/guest"
    mkdir "$tools/guest"
    (
        cd "$tools/guest"
        # The kernel's dependencies serve only to install it.
        private_apt get -qq download "linux-image-$kernel" busybox-static
        for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
        bin/busybox depmod -b . "$kernel"
    )
    if have qemu-system-x86_64; then
        rm -r "$tools/apt"
    else
        # Most of QEMU's many libraries are usually installed already.
        cp /var/lib/dpkg/status "$tools/apt/status"
        extract qemu-system-x86
        wrap qemu-system-x86_64 "$tools/root/usr/bin/qemu-system-x86_64" \
            "-L '$tools/root/usr/share/seabios' -L '$tools/root/usr/share/qemu'"
    fi
    # Last, so that an interrupted installation starts again.
    ln -s "boot/vmlinuz-$kernel" "$tools/guest/vmlinuz"
}

clang_builds_wasm() {
    echo 'int main(void) { return 0; }' | clang --target=wasm32-wasi -xc - -o "$tools/probe.wasm"
}

go_builds_wasm() { go tool dist list | grep -q wasip1; }

if [ "${1:-}" = --guest ]; then
    guest
    exit
fi

if ! clang_builds_wasm 2>/dev/null; then
    unpack clang lld wasi-libc libclang-rt-dev-wasm32
    wrap clang "$tools/root/usr/bin/clang" "--sysroot='$tools/root/usr'"
    clang_builds_wasm
fi

# The plugins' libraries, where .cargo/config.toml has pkg-config look for them.
if [ ! -d "$tools/pkgconfig" ]; then
    packages='libdpdk-dev libxdp-dev libbpf-dev librdmacm-dev ibverbs-providers'
    have pkg-config || { echo "please install pkg-config" >&2; exit 1; }
    if ! pkg-config --exists libdpdk libxdp libbpf librdmacm; then
        refresh "$packages"
        cp /var/lib/dpkg/status "$tools/apt/status"
        # shellcheck disable=SC2086 # it is a list
        (into=$tools/adapters && extract $packages)
    fi
    system=/usr/lib/$(uname -m)-linux-gnu
    mkdir -p "$tools/adapters$system/pkgconfig"
    (
        cd "$tools/adapters$system"
        find ../../.. -path "../../..${system#/usr}/*.so.*" -exec ln -sf {} . \;
        find . -maxdepth 1 -xtype l -exec sh -c 'ln -sf "$1/$(readlink "$2")" "$2"' - "$system" {} \;
        find . -path './libibverbs/librxe-*' -exec ln -sf {} . \;
        find pkgconfig -name '*.pc' -exec sed -i "s|=/usr|=$tools/adapters/usr|" {} +
        mv pkgconfig "$tools/pkgconfig"
    )
fi

[ "${1:-}" != --build ] || exit 0

if ! go_builds_wasm 2>/dev/null; then
    if have micromamba; then
        forge go go-nocgo
        ln -sf "$tools/go/bin/go" "$tools/bin/go"
    else
        unpack golang-go
        wrap go "$tools/root/usr/bin/go"
    fi
    go_builds_wasm || { echo "please install Go 1.27 or newer" >&2; exit 1; }
fi

if [ ! -x "$tools/bin/rustc-wasm" ]; then
    rustc=$(command -v rustc)
    if [ -d "$(rustc --print target-libdir --target wasm32-unknown-unknown)" ]; then
        :
    elif have micromamba; then
        forge rust rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
        rustc=$tools/rust/bin/rustc
    else
        rustup target add wasm32-unknown-unknown
    fi
    printf '#!/bin/sh\nexec "%s" --target wasm32-unknown-unknown "$@"\n' "$rustc" >"$tools/bin/rustc-wasm"
    chmod +x "$tools/bin/rustc-wasm"
fi

# A function sees only a real installation, not a wrapper of ours.
for program in python3 node; do
    [ -x "/usr/bin/$program" ] || { echo "please install the distribution's $program" >&2; exit 1; }
done

if [ ! -d "$tools/numpy" ]; then
    python3 -m pip --quiet --python /usr/bin/python3 install --root-user-action ignore --only-binary :all: --no-compile \
        --target "$tools/numpy" numpy
fi

if ! have ip; then
    unpack iproute2
    wrap ip "$(find "$tools/root" -type f -name ip -path '*/bin/*')"
fi

# provide PROGRAM PACKAGE: for a program that may be in sbin, which is not on every user's PATH.
provide() {
    [ ! -x "$tools/bin/$1" ] || return 0
    if found=$(PATH=$PATH:/usr/sbin:/sbin command -v "$1"); then
        ln -sf "$found" "$tools/bin/$1"
    else
        unpack "$2"
        wrap "$1" "$(find "$tools/root" -name "$1" -path '*bin/*' | head -n 1)"
    fi
}

provide nft nftables
provide tc iproute2
provide rdma iproute2
provide ethtool ethtool
provide ptp4l linuxptp
provide tcpdump tcpdump
provide mosquitto mosquitto
provide nats-server nats-server
provide redis-server redis-server

java_runs_kafka() { java --list-modules | grep -Eq '^java\.base@(2[5-9]|[3-9][0-9])'; }

if [ ! -x "$tools/bin/kafka-java" ]; then
    if have mvn && java_runs_kafka 2>/dev/null; then
        maven=mvn java=$(command -v java)
    elif have micromamba; then
        forge java openjdk=25 maven
        maven=$tools/java/bin/mvn java=$tools/java/bin/java
        export JAVA_HOME="$tools/java/lib/jvm"
    else
        echo "please install Maven, and Java 25 or newer" >&2
        exit 1
    fi
    "$maven" --batch-mode --quiet --file tests/testbed/kafka.xml -Dmaven.repo.local="$tools/maven" \
        dependency:copy-dependencies -DoutputDirectory="$tools/kafka"
    rm -r "$tools/maven"
    printf '#!/bin/sh\nexec "%s" -cp "%s/*" "$@"\n' "$java" "$tools/kafka" >"$tools/bin/kafka-java"
    chmod +x "$tools/bin/kafka-java"
fi

if [ ! -d "$tools/wheels" ]; then
    python3 -m venv --clear "$tools/python"
    pip="$tools/python/bin/python3 -m pip --quiet"
    $pip install --no-compile --requirement tests/requirements.txt
    # The tests serve these, so that a node installs them without leaving loopback.
    $pip wheel --wheel-dir "$tools/wheels.part" awslambdaric --requirement functions/examples/cell/camera/requirements.txt
    mv "$tools/wheels.part" "$tools/wheels"
fi

# Each is PROGRAM, or PROGRAM=PACKAGE.
wanted="curl openssl mosquitto_pub=mosquitto-clients mosquitto_sub=mosquitto-clients prometheus promtool=prometheus
    podman conmon runc systemd-analyze=systemd $*"
missing=$(for one in $wanted; do have "${one%=*}" || echo "$one"; done)
if [ -n "$missing" ]; then
    refresh "$missing"
    cp /var/lib/dpkg/status "$tools/apt/status"
    # shellcheck disable=SC2046 # it is a list
    extract $(for one in $missing; do echo "${one#*=}"; done)
    for one in $missing; do wrap "${one%=*}" "$(find "$tools/root" -name "${one%=*}" -path '*bin/*' | head -n 1)"; done
fi

guest
