"""Starts processes in a temporary folder, and leaves none of them behind."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from .errors import BenchError

LOOPBACK = "127.0.0.1"
START_SECONDS = 30
STOP_SECONDS = 10
TIMER_SECONDS = 600
LOG_LINES = 20

Word = str | Path
Environment = Mapping[str, str]


def free_port() -> int:
    """Pick a port for a server that cannot pick and report its own."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def run(*command: Word, stdin: bytes = b"", env: Environment | None = None, timeout: int) -> bytes:
    """Run a command to its successful end and return its stdout."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, input=stdin, env=env, timeout=timeout, capture_output=True, check=False
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name} did not finish in {timeout} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout)[:2000].decode(errors="replace").strip()
        raise BenchError(f"{name} ended with status {done.returncode}: {said}")
    return done.stdout


class Daemon:
    """A long-lived process. It writes to files, so that it never waits for a reader."""

    def __init__(self, command: tuple[Word, ...], env: Environment | None, logs: Path) -> None:
        self.name = Path(command[0]).name
        self._stdout = logs.with_suffix(".out")
        self._stderr = logs.with_suffix(".err")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            # A new group, not a new session: Linux shares the CPU out between sessions, which
            # would give a subject more of it for having more processes.
            self._process = subprocess.Popen(
                command,
                cwd=logs.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        self.pid = self._process.pid

    def first_line(self) -> str:
        """Wait for the line that the process prints once it serves."""
        self._await("print a line", lambda: b"\n" in self._stdout.read_bytes())
        return self._stdout.read_text().partition("\n")[0]

    def last_line(self, seconds: float) -> str:
        """Wait for the process to end well, and return the last line that it printed."""
        # Asleep in the kernel, since polling would disturb a machine that should be idle.
        ending = (os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        (waiter := Thread(target=os.waitid, args=ending, daemon=True)).start()
        waiter.join(seconds)
        if not (ended := self._ending()):
            raise BenchError(f"{self.name} did not finish in {seconds} s")
        if ended.si_status:
            raise BenchError(f"{self.name} failed")
        return self._stdout.read_text().splitlines()[-1]

    def await_port(self, port: int, address: str = LOOPBACK) -> None:
        def accepts() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((address, port)) == 0

        self._await(f"listen on port {port}", accepts)

    def log_tail(self) -> list[str]:
        lines = "".join(log.read_text(errors="replace") for log in (self._stdout, self._stderr))
        return [f"  {self.name}: {line}" for line in lines.splitlines()[-LOG_LINES:]]

    def stop(self) -> None:
        """Ask the process to stop, then kill whatever is left of its group."""
        try:
            os.kill(self.pid, signal.SIGTERM)
            poll(self.exited, STOP_SECONDS)
        finally:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()

    def kill(self) -> None:
        """End the process as a crash would, and leave its children to notice."""
        os.kill(self.pid, signal.SIGKILL)
        if not poll(self.exited, STOP_SECONDS):
            raise BenchError(f"{self.name} outlived SIGKILL by {STOP_SECONDS} s")

    def exited(self) -> bool:
        return self._ending() is not None

    def _ending(self) -> os.waitid_result | None:
        # Not reaping keeps the id ours, so that `stop` can never signal a stranger.
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def _await(self, what: str, happened: Callable[[], bool]) -> None:
        if not poll(lambda: happened() or self.exited(), START_SECONDS):
            raise BenchError(f"{self.name} did not {what} in {START_SECONDS} s")
        # A short job may have done all its work by now.
        if (ended := self._ending()) and (ended.si_status or not happened()):
            raise BenchError(f"{self.name} exited while starting")


class Site:
    """The folder and the daemons of one subject."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.daemons: list[Daemon] = []
        self.cleanup = cleanup

    def start(self, *command: Word, env: Environment | None = None) -> Daemon:
        daemon = Daemon(command, env, logs=self.folder / f"daemon-{len(self.daemons)}")
        self.cleanup.callback(daemon.stop)
        self.daemons.append(daemon)
        return daemon

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        return path


@contextmanager
def temporary_site() -> Iterator[Site]:
    """Yield a site whose daemons stop, last first, when the block ends."""
    with TemporaryDirectory(prefix="tactus-bench-") as folder, ExitStack() as cleanup:
        site = Site(Path(folder), cleanup)
        try:
            yield site
        except BenchError as error:
            logs = (line for daemon in site.daemons for line in daemon.log_tail())
            raise BenchError("\n".join([str(error), *logs])) from error


def poll(happened: Callable[[], bool], seconds: float) -> bool:
    """Notices within a twentieth of the wait, and within 10 ms."""
    start = time.monotonic()
    while not happened():
        if (waited := time.monotonic() - start) > seconds:
            return False
        time.sleep(min(waited / 20, 0.01))
    return True


def timed(*command: Word, env: Environment | None = None) -> list[float]:
    """Run a timer, which prints nanoseconds, and return its figures as microseconds."""
    return [int(ns) / 1000 for ns in run(*command, env=env, timeout=TIMER_SECONDS).split()]


class Venue:
    """Keeps one set of servers up for neighbouring cases, until a case asks for another."""

    def __init__(self, lifetime: ExitStack) -> None:
        self._site = lifetime.enter_context(ExitStack())
        self._started: dict[object, Any] = {}

    @contextmanager
    def of[T](self, start: Callable[[Site], T]) -> Iterator[T]:
        """Yield what `start` gave. After a failure, the next case gets fresh servers."""
        known, self._started = self._started, {}
        if start not in known:
            self._site.close()
        with ExitStack() as unless_it_ends_well:
            unless_it_ends_well.push(self._site)
            if start not in known:
                known = {start: start(self._site.enter_context(temporary_site()))}
            yield known[start]
            self._started = known
            unless_it_ends_well.pop_all()
