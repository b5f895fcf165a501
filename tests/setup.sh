#!/bin/sh
# Installs into .tools/ whatever the tests need and this machine lacks, and any programs that are
# named as arguments. It needs no root.
set -eu

cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools/bin"
PATH=$tools/bin:$PATH

have() { command -v "$1" >/dev/null; }

# unpack PACKAGE...: unpacks distribution packages, and all that they need but libc.
unpack() {
    have apt-get || { echo "please install: $*" >&2; exit 1; }
    mkdir -p "$tools/apt/lists/partial" "$tools/apt/archives/partial"
    : >"$tools/apt/status"
    for command in update "install --download-only --no-install-recommends $*"; do
        # shellcheck disable=SC2086 # the words of the command
        apt-get -qq -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" \
            -o Dir::Cache="$tools/apt" \
            -o Dir::State::Lists="$tools/apt/lists" -o Dir::State::Status="$tools/apt/status" $command
    done
    rm -f "$tools"/apt/archives/libc6_*.deb
    for package in "$tools"/apt/archives/*.deb; do dpkg -x "$package" "$tools/root"; done
    rm -r "$tools/apt"
}

# wrap NAME PROGRAM [ARGUMENT]: puts an unpacked program on the tests' PATH.
wrap() {
    libraries=$tools/root/usr/lib/$(cc -print-multiarch):$tools/root/lib/$(cc -print-multiarch)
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

clang_builds_wasm() {
    echo 'int main(void) { return 0; }' | clang --target=wasm32-wasi -xc - -o "$tools/probe.wasm"
}

go_builds_wasm() { go tool dist list | grep -q wasip1; }

if ! clang_builds_wasm 2>/dev/null; then
    unpack clang lld wasi-libc libclang-rt-dev-wasm32
    wrap clang "$tools/root/usr/bin/clang" "--sysroot='$tools/root/usr'"
    clang_builds_wasm
fi

if ! go_builds_wasm 2>/dev/null; then
    if have micromamba; then
        forge go go-nocgo
        ln -sf "$tools/go/bin/go" "$tools/bin/go"
    else
        unpack golang-go
        wrap go "$tools/root/usr/bin/go"
    fi
    go_builds_wasm || { echo "please install Go 1.21 or newer" >&2; exit 1; }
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

for program in curl python3 "$@"; do
    if ! have "$program"; then
        unpack "$program"
        wrap "$program" "$tools/root/usr/bin/$program"
    fi
done
