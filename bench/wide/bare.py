"""The least that a piece of work can cost here, in microseconds."""

from statistics import fmean, median

from .. import build, disk, procfs
from ..brokers import Server
from ..processes import Environment, Site, Word, timed
from .doors import SECONDS, Load

FLUSHES = 5


def process(site: Site, body: bytes, *command: Word, env: Environment | None = None) -> float:
    """From the start to the end of a program that reads the body: by default, the C filter."""
    file = site.folder / "input"
    file.write_bytes(body)
    command = command or (build.COMMAND_NATIVE,)
    return median(timed(build.SPAWN_TIMER, str(SECONDS), file, *command, env=env or {}))


def wake() -> float:
    """Another process is woken, and answers."""
    return median(timed(build.WAKE_TIMER, str(SECONDS)))


def flush(size: int) -> float:
    return disk.flush_us(max(size, disk.PAGE), FLUSHES)


def message(server: Server, load: Load, **flags: str | int) -> float:
    """From publishing to reading, with one message in flight for each connection."""
    times = server.trips(size=load.size, flight=load.connections, time=f"{SECONDS}s", **flags)
    return median(times) if load.connections == 1 else fmean(times)


def in_turn(microseconds: float, load: Load) -> float:
    """What a request waits when each connection asks for that much of a core at every stage."""
    return microseconds * load.stages * max(1, load.connections / procfs.CORES)
