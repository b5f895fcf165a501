#!/busybox sh
# The guest's first process: makes the host's files the root, then becomes supervise.sh.
# shellcheck shell=dash disable=SC2154 # run.sh writes the variables into /job
set -eu

/busybox mkdir -p /bin /proc /host /lower /changes
/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
# shellcheck source=/dev/null
. /job
for module in $modules; do modprobe "$module"; done

# Large messages and the page cache let big programs start quickly.
share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$share,ro,cache=loose" host /lower
mount -o bind /lower /host

mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t securityfs securityfs /host/sys/kernel/security
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/shm /host/dev/pts
mount -t devpts devpts /host/dev/pts
mount -t tmpfs tmpfs /host/dev/shm
mount -t tmpfs tmpfs /host/tmp
mount -t tmpfs -o mode=755 tmpfs /host/run
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
ip link set lo up

# Bring back what the job needs and the mounts above have hidden.
for needed in "$repository" "$folder" "$writable" "$1"; do
    case $needed in /tmp/* | /run/* | /dev/shm/*)
        top=$(echo "$needed" | grep -oE '^/(tmp|run|dev/shm)/[^/]*')
        if [ -e "/lower$top" ] && [ ! -e "/host$top" ]; then
            if [ -d "/lower$top" ]; then mkdir "/host$top"; else touch "/host$top"; fi
            mount -o bind "/lower$top" "/host$top"
        fi
        ;;
    esac
done

if [ -n "$writable" ]; then
    mount -t tmpfs tmpfs /changes
    mkdir /changes/lower /changes/work
    mkdir -m 1777 /changes/upper
    # The folder's own name might not survive in a list of mount options.
    mount -o bind "/lower$writable" /changes/lower
    mount -t overlay overlay "/host$writable" \
        -o lowerdir=/changes/lower,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on
fi

mkdir -p /host/run/guest/results
mount -t 9p -o "$share" results /host/run/guest/results
cp /busybox /job /supervise.sh /host/run/guest
# Not chroot: a chrooted process may not create user namespaces.
exec switch_root /host /run/guest/busybox sh /run/guest/supervise.sh
