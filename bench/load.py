"""Sends requests to a service: one at a time to check its answers, or many through wrk."""

import json
import os
import random
import time
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from tempfile import NamedTemporaryFile
from typing import Self
from urllib.parse import urlsplit

from .build import BENCH
from .errors import BenchError
from .node import Service
from .processes import run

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


SMALL = make_body(64)


def verify(body: bytes, answer: bytes, increments: int) -> None:
    expected = bytes([(body[0] + increments) % 256]) + body[1:]
    if answer != expected:
        raise BenchError(
            f"wrong answer: {len(answer):,} bytes from {answer[:8].hex()},"
            f" expected {len(expected):,} from {expected[:8].hex()}"
        )


class Caller:
    """One keep-alive connection."""

    def __init__(self, service: Service) -> None:
        self._increments = service.increments
        self._url = urlsplit(service.url)
        self._connection = HTTPConnection(self._url.netloc, timeout=TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def call(self, body: bytes) -> float:
        """Fail unless the answer is exactly the right bytes. Return the seconds that it took."""
        headers = {"Content-Type": "application/octet-stream"}
        start = time.perf_counter()
        try:
            self._connection.request("POST", self._url.path, body, headers)
            response = self._connection.getresponse()
            answer = response.read()
        except (OSError, HTTPException) as error:
            raise BenchError(f"no answer: {error}") from error
        seconds = time.perf_counter() - start
        if response.status != HTTPStatus.OK:
            raise BenchError(f"status {response.status}: {answer[:500].decode(errors='replace')}")
        verify(body, answer, self._increments)
        return seconds


def check(service: Service, body: bytes, seconds: float = 0) -> None:
    """Check one answer, and more until the time is up: a warm-up shorter than wrk can give."""
    end = time.monotonic() + seconds
    with Caller(service) as caller:
        caller.call(body)
        while time.monotonic() < end:
            caller.call(body)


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
