#!/bin/sh
# Usage: tests/guest/run.sh COMMAND [ARGUMENT...]
#
# Runs a command as root on Debian's own kernel, under QEMU, and exits with its status. The command
# gets this machine's files read-only, the caller's folder, PATH and HOME, and no input.
#
#   GUEST_WRITABLE  a folder that the command may change; the changes go when the guest does
#   GUEST_MODULES   more kernel modules to load; e1000 gives it an eth0 that leads nowhere
#   GUEST_TIMEOUT   seconds until the guest is stopped, with status 124 (default 900)
#
# The status is 125 if the guest ends without reporting one.
set -eu

# The guest loads these kernel modules, and what they depend on.
modules="virtio_pci 9pnet_virtio 9p overlay ${GUEST_MODULES:-}"

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }
limit=${GUEST_TIMEOUT:-900}
writable=${GUEST_WRITABLE:+$(realpath -e "$GUEST_WRITABLE")}
repository=$(realpath "$(dirname "$0")/../..")
guest=$repository/.tools/guest
"$repository/tests/setup.sh" --guest >&2

scratch=$(mktemp -d)
qemu=
trap '[ -z "$qemu" ] || kill "$qemu"; wait; rm -rf "$scratch"' EXIT
trap 'exit 130' HUP INT TERM

# quote WORD...: prints words so that a shell reads them back unchanged.
quote() {
    for word; do
        printf "'"
        printf %s "$word" | sed "s/'/'\\\\''/g"
        printf "' "
    done
}

initramfs=$scratch/initramfs
mkdir "$initramfs" "$scratch/results"
cp "$guest/bin/busybox" "$initramfs"
cp "$repository/tests/guest/init.sh" "$initramfs/init"
cp "$repository/tests/guest/supervise.sh" "$initramfs"
for module in $modules; do
    (
        cd "$guest"/lib/modules/*
        files=$(grep "/$module.ko:" modules.dep) || { echo "$0: no module $module" >&2; exit 2; }
        destination=$initramfs/lib/modules/${PWD##*/}
        mkdir -p "$destination"
        echo "$files" | tr -d : | xargs cp --parents -t "$destination" modules.dep
    )
done
cat >"$initramfs/job" <<EOF
modules=$(quote "$modules")
repository=$(quote "$repository")
writable=$(quote "$writable")
folder=$(quote "$(pwd -P)")
path=$(quote "$PATH")
home=$(quote "${HOME:-/}")
set -- $(quote "$@")
EOF
(cd "$initramfs" && find . | ./busybox cpio -o -H newc -R 0:0 >../initrd 2>/dev/null)

# Without the processor's support, a /dev/kvm may open and yet never boot a stock kernel.
accelerator=tcg
if [ -r /dev/kvm ] && [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then accelerator=kvm; fi

touch "$scratch/console" "$scratch/results/stdout" "$scratch/results/stderr"
PATH=$repository/.tools/bin:$PATH timeout -k 5 "$limit" qemu-system-x86_64 \
    -accel "$accelerator" -cpu max -smp 2 -m 3G -nic none -nodefaults -display none -no-reboot \
    -kernel "$guest/vmlinuz" -initrd "$scratch/initrd" -append 'console=ttyS0 quiet panic=-1' \
    -device e1000-82545em,romfile= -serial "file:$scratch/console" \
    -virtfs local,mount_tag=host,path=/,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,mount_tag=results,path=$scratch/results,security_model=none" \
    </dev/null >"$scratch/qemu" 2>&1 &
qemu=$!
tail -f -c +1 -s 0.1 --pid "$qemu" "$scratch/results/stdout" &
tail -f -c +1 -s 0.1 --pid "$qemu" "$scratch/results/stderr" >&2 &
ended=0
wait "$qemu" || ended=$?
qemu=
wait

[ ! -s "$scratch/results/status" ] || exit "$(cat "$scratch/results/status")"
tail -q -n 40 "$scratch/console" "$scratch/qemu" >&2
[ "$ended" != 124 ] || { echo "$0: the guest was stopped after $limit s" >&2; exit 124; }
echo "$0: the guest reported no status" >&2
exit 125
