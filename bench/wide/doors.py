"""Requests by HTTP/1.1, HTTP/2 and TLS: one through curl to check it, and many through h2load."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from .. import build
from ..errors import BenchError
from ..load import make_body, verify
from ..node import Service, adding
from ..processes import LOOPBACK, Site, Word, run

# Of one timed run.
SECONDS = 0.1
PATIENCE = 60
LEAST_REQUESTS = 3


@dataclass(frozen=True)
class Load:
    """The defaults are the base case."""

    size: int = 1024
    connections: int = 1
    stages: int = 1
    workflows: int = 1

    @property
    def body(self) -> bytes:
        return make_body(self.size)


@dataclass(frozen=True)
class Door:
    """A protocol, as each program is told to speak it."""

    curl: Sequence[Word] = ("--http1.1",)
    h2load: Sequence[Word] = ("--h1",)
    echo: Sequence[Word] = ()
    connect_seconds: float = 0.0002  # ample for each connection to be made

    def hyper(self, site: Site) -> Service:
        server = site.start(build.ECHO, "current-thread", *self.echo)
        return Service(server.first_line(), server.pid, adding(0))

    def checked(self, service: Service, load: Load) -> float:
        """As `time`, and then the answer is checked."""
        microseconds = self.time(service, load)
        self.check(service, load.body)
        return microseconds

    def check(self, service: Service, body: bytes) -> None:
        flags = ("--disable", "--silent", "--fail-with-body", "--noproxy", "*", "-H", "Expect:")
        command = ("curl", *flags, *self.curl, "--data-binary", "@-", service.url)
        verify(run(*command, stdin=body, timeout=PATIENCE), service.answer(body))

    def time(self, service: Service, load: Load) -> float:
        """The microseconds that a request takes: the median, or with many connections the mean."""
        if load.connections == 1:
            first = median(self._requests(service, load, f"--requests={LEAST_REQUESTS}"))
            count = max(LEAST_REQUESTS, int(SECONDS * 1e6 / first))
            return median(self._requests(service, load, f"--requests={count}"))
        warm_up, seconds = SECONDS + load.connections * self.connect_seconds, 3 * SECONDS
        flags = (f"--warm-up-time={warm_up * 1000:.0f}ms", f"--duration={seconds * 1000:.0f}ms")
        return load.connections * seconds * 1e6 / len(self._requests(service, load, *flags))

    def _requests(self, service: Service, load: Load, *flags: str) -> list[int]:
        """The time of each. One that fails, fails the measurement."""
        with TemporaryDirectory(prefix="tactus-bench-") as folder:
            body, log = Path(folder, "body"), Path(folder, "log")
            body.write_bytes(load.body)
            said = run(
                "h2load",
                *self.h2load,
                *flags,
                f"--clients={load.connections}",
                f"--data={body}" if load.size else "--header=:method: POST",
                *(f"--header={name}: {value}" for name, value in service.headers),
                f"--log-file={log}",
                service.url,
                timeout=PATIENCE,
            ).decode()
            # Each line has a request's start, status and time.
            times = [int(line.split()[2]) for line in log.read_text().splitlines()]
        if not times or " 0 failed, 0 errored, 0 timeout" not in said:
            counts = (line for line in said.splitlines() if line.startswith(("requests", "status")))
            raise BenchError(f"at {service.url}, h2load counted {'; '.join(counts)}")
        return times


HTTP1 = Door()
HTTP2 = Door(("--http2-prior-knowledge",), (), ("http2",))


def tls(certificate: Path, key: Path) -> Door:
    """HTTP/1.1 inside TLS. This makes both files."""
    kind = ("-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    names = ("-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{LOOPBACK}")
    run("openssl", "req", *kind, *names, "-keyout", key, "-out", certificate, timeout=PATIENCE)
    curl = (*HTTP1.curl, "--cacert", certificate)
    return Door(curl, HTTP1.h2load, ("tls", certificate, key), connect_seconds=0.003)
