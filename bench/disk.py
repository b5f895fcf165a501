"""The disk under the temporary folder, where every subject keeps its state."""

import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile, gettempdir

from . import procfs
from .errors import NotRun
from .model import Figures, Metric

IN_MEMORY = ("tmpfs", "ramfs")
PAGE = 4096
FLUSHES = 200


def description() -> str:
    return f"The temporary folder is on {_file_system()}."


def require() -> None:
    if (kind := _file_system()) in IN_MEMORY:
        raise NotRun(f"the temporary folder is on {kind}; set TMPDIR to a folder on a disk")


def flush_time() -> Figures:
    """Of a page that the file already has, which is the least that a commit can cost."""
    return {Metric.FLUSH_US: flush_us(PAGE, FLUSHES)}


def flush_us(size: int, times: int) -> float:
    """The median time to write so many bytes over the start of a file, and flush them."""
    require()
    seconds = []
    with TemporaryFile(prefix="tactus-bench-") as file:
        for _ in range(times):
            data = os.urandom(size)
            start = time.perf_counter()
            os.pwrite(file.fileno(), data, 0)
            os.fdatasync(file)
            seconds.append(time.perf_counter() - start)
    return median(seconds) * 1e6


def usage(folder: Path) -> int:
    """Allocated bytes, since a store's file may have holes."""
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))


def _file_system() -> str:
    return procfs.file_system(Path(gettempdir()))
