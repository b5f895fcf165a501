"""Reads the memory and CPU time of a process tree, and the machine's description, from /proc."""

import os
import platform
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import BenchError

PROC = Path("/proc")
CORES = len(os.sched_getaffinity(0))
ARENA = "/memfd:tactus-arena"
# A process, thread or descriptor may go between being listed and being read.
GONE = (FileNotFoundError, ProcessLookupError)


@dataclass(frozen=True)
class Memory:
    """Bytes. `pss` leaves out the arenas' pages, so the two add up."""

    pss: int
    arenas: int
    processes: int

    @property
    def total(self) -> int:
        return self.pss + self.arenas


def memory(node: int) -> Memory:
    """Measure a node and its descendants.

    PSS misses the pages of an arena that no process has mapped, so arenas are counted whole from
    their files, and their mappings are left out of PSS.
    """
    arenas = _arenas(node)
    sizes = [_pss(smaps, without=set(arenas)) for smaps in _read_family(node, "smaps")]
    return Memory(sum(sizes), sum(arenas.values()), len(sizes))


def workers(node: int) -> int:
    """Count the node's `tactus worker` processes."""
    commands = (line.replace("\0", " ").split() for line in _read_family(node, "cmdline"))
    return sum(command[1:2] == ["worker"] for command in commands)


def cpu_share(node: int, seconds: float) -> float:
    """Watch a node and its descendants, and return the fraction of one core that they use."""
    before, start = _thread_times(node), time.monotonic_ns()
    time.sleep(seconds)
    after, end = _thread_times(node), time.monotonic_ns()
    return sum(ran - before.get(thread, 0) for thread, ran in after.items()) / (end - start)


def machine() -> str:
    cpu = _field(PROC / "cpuinfo", "model name") or platform.machine()
    gib = int(_field(PROC / "meminfo", "MemTotal").removesuffix("kB")) / 2**20
    return f"{cpu}, {CORES} cores, {gib:.1f} GiB, Linux {platform.release()}"


def file_system(path: Path) -> str:
    """The type of the one that holds a path."""
    mounts = (line.split() for line in (PROC / "self/mounts").read_text().splitlines())
    # Of several mounts on one folder, the last hides the others.
    types = {Path(folder.replace(r"\040", " ")): kind for _, folder, kind, *_ in mounts}
    path = path.resolve()
    return next(types[folder] for folder in (path, *path.parents) if folder in types)


def _field(file: Path, name: str) -> str:
    pairs = (line.partition(":") for line in file.read_text().splitlines())
    return next((value.strip() for key, _, value in pairs if key.strip() == name), "")


def _family(root: int) -> Iterator[int]:
    children = defaultdict(list)
    for process in PROC.iterdir():
        if process.name.isdigit():
            with suppress(*GONE):
                # The fields follow the command's name, which may hold any bytes.
                parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
                children[int(parent)].append(int(process.name))
    pending = [root]
    while pending:
        yield (pid := pending.pop())
        pending += children[pid]


def _read_family(root: int, file: str) -> Iterator[str]:
    for pid in _family(root):
        with suppress(*GONE):
            yield (PROC / str(pid) / file).read_text(errors="replace")


def _arenas(node: int) -> dict[int, int]:
    """Allocated bytes by inode, since several descriptors may name one arena."""
    sizes = {}
    for descriptor in (PROC / f"{node}/fd").iterdir():
        with suppress(*GONE):
            if os.readlink(descriptor).startswith(ARENA):
                stat = descriptor.stat()
                sizes[stat.st_ino] = stat.st_blocks * 512
    return sizes


def _pss(smaps: str, without: set[int]) -> int:
    kib = 0
    arena = False
    for line in smaps.splitlines():
        match line.split():
            case ["Pss:", size, "kB"] if not arena:
                kib += int(size)
            case [first, permissions, _, _, inode, *path] if not first.endswith(":"):
                # A private mapping's written pages are copies that the file does not hold.
                shared = permissions.endswith("s")
                arena = shared and "".join(path).startswith(ARENA) and int(inode) in without
    return kib * 1024


def _thread_times(node: int) -> dict[str, int]:
    """Nanoseconds on a CPU, by thread id."""
    times = {}
    for pid in _family(node):
        for schedstat in (PROC / f"{pid}/task").glob("*/schedstat"):
            with suppress(*GONE):
                times[schedstat.parent.name] = int(schedstat.read_text().split()[0])
    if not any(times.values()):
        raise BenchError("this kernel keeps no /proc/PID/schedstat")
    return times
