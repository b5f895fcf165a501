# Runs the job in the guest, hands its output and status to run.sh, and powers off.
# shellcheck shell=dash disable=SC2154 # run.sh writes the variables into the job
set -eu

cd /run/guest
# shellcheck source=/dev/null
. ./job

# Pipes, because opening /dev/stdout anew would truncate a file.
for stream in stdout stderr; do
    ./busybox mkfifo -m 666 "$stream"
    ./busybox cat "$stream" >>"results/$stream" &
done

cgroup=/sys/fs/cgroup/job
./busybox mkdir "$cgroup"
status=0
(
    echo 0 >"$cgroup/cgroup.procs"
    cd "$folder" || exit
    # The host's env, since busybox would run its own applets in place of the host's programs.
    # It has a session, as under a login; the kernel's first process is in group 0, which no call can name.
    exec /usr/bin/setsid -w /usr/bin/env -i PATH="$path" HOME="$home" "$@"
) </dev/null >stdout 2>stderr || status=$?

# Whatever the command left running would hold the pipes open.
echo 1 >"$cgroup/cgroup.kill"
wait
echo "$status" >results/status
./busybox poweroff -f
