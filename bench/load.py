"""Sends requests to a service: one to check its answer, or many through wrk."""

import json
import os
import random
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from .build import BENCH
from .errors import BenchError
from .processes import run
from .subjects import Service

TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Summary:
    """What wrk saw."""

    requests: int
    duration_us: int
    p50_us: int
    p99_us: int

    @property
    def per_second(self) -> float:
        return self.requests / self.duration_us * 1e6


def make_body(size: int) -> bytes:
    """Random, so that a byte out of place shows; seeded, so that every run sends the same."""
    return random.Random(size).randbytes(size)


def verify(body: bytes, answer: bytes, increments: int) -> None:
    expected = bytes([(body[0] + increments) % 256]) + body[1:]
    if answer != expected:
        raise BenchError(
            f"wrong answer: {len(answer):,} bytes from {answer[:8].hex()},"
            f" expected {len(expected):,} from {expected[:8].hex()}"
        )


def check(service: Service, body: bytes) -> None:
    """Fail unless the service answers with exactly the right bytes."""
    url = urlsplit(service.url)
    try:
        with closing(HTTPConnection(url.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST", url.path, body, {"Content-Type": "application/octet-stream"})
            response = connection.getresponse()
            answer = response.read()
    except (OSError, HTTPException) as error:
        raise BenchError(f"no answer: {error}") from error
    if response.status != HTTPStatus.OK:
        raise BenchError(f"status {response.status}: {answer[:500].decode(errors='replace')}")
    verify(body, answer, service.increments)


def wrk(service: Service, body: bytes, *, connections: int, seconds: int) -> Summary:
    """Keep one request in flight on each connection. Any error fails the measurement."""
    with NamedTemporaryFile(prefix="tactus-bench-") as file:
        file.write(body)
        file.flush()
        output = run(
            "wrk",
            "--threads=1",
            f"--connections={connections}",
            f"--duration={seconds}s",
            f"--timeout={TIMEOUT_SECONDS}s",
            f"--script={BENCH / 'wrk.lua'}",
            service.url,
            env={**os.environ, "BENCH_BODY": file.name},
            timeout=seconds + TIMEOUT_SECONDS,
        )
    report = json.loads(output.splitlines()[-1])
    if errors := [f"{count:,} {kind}" for kind, count in report.pop("errors").items() if count]:
        raise BenchError(f"wrk counted errors: {', '.join(errors)}")
    if not report["requests"]:
        raise BenchError(f"no request finished in {seconds} s")
    return Summary(**report)
