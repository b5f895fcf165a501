"""Sends requests to a service: one at a time to check its answers, or many through wrk."""

import json
import os
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice
from tempfile import NamedTemporaryFile
from typing import Self
from urllib.parse import urlsplit

from .build import BENCH
from .errors import BenchError, WrongStatus
from .node import Header, Service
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


@lru_cache(maxsize=2)
def make_body(size: int) -> bytes:
    """Random, so that a byte out of place shows; seeded, so that every run sends the same."""
    return random.Random(size).randbytes(size)


SMALL = make_body(64)


def verify(answer: bytes, expected: bytes) -> None:
    if answer != expected:
        raise BenchError(
            f"wrong answer: {len(answer):,} bytes from {answer[:8].hex()},"
            f" expected {len(expected):,} from {expected[:8].hex()}"
        )


class Connection:
    """A keep-alive connection to the host of a URL."""

    def __init__(self, url: str, timeout: int = TIMEOUT_SECONDS) -> None:
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def request(
        self,
        path: str,
        body: bytes | Iterable[memoryview] | None = None,
        headers: Iterable[Header] = (),
        status: HTTPStatus = HTTPStatus.OK,
    ) -> bytes:
        """POST the body, or GET if there is none. Fail on any other status."""
        try:
            self._connection.request("GET" if body is None else "POST", path, body, dict(headers))
            response = self._connection.getresponse()
            answer = response.read()
        except (OSError, HTTPException) as error:
            raise BenchError(f"no answer: {error}") from error
        if response.status != status:
            raise WrongStatus(response.status, answer)
        return answer


class Caller(Connection):
    """A connection to a service."""

    def __init__(self, service: Service, timeout: int = TIMEOUT_SECONDS) -> None:
        super().__init__(service.url, timeout)
        self._answer = service.answer
        self._path = urlsplit(service.url).path
        self._headers = cycle(service.headers)

    def post(self, body: bytes, status: HTTPStatus = HTTPStatus.OK) -> bytes:
        headers = [("Content-Type", "application/octet-stream"), *islice(self._headers, 1)]
        return self.request(self._path, body, headers, status)

    def stream(self, body: bytes, piece: int) -> None:
        """Send the body in writes of that size, and check the answer."""
        pieces = (memoryview(body)[at : at + piece] for at in range(0, len(body), piece))
        answer = self.request(self._path, pieces, [("Content-Length", str(len(body)))])
        verify(answer, self._answer(body))

    def call(self, body: bytes) -> float:
        """Fail unless the answer is exactly the right bytes. Return the seconds that it took."""
        start = time.perf_counter()
        answer = self.post(body)
        seconds = time.perf_counter() - start
        verify(answer, self._answer(body))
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
    headers = "\n".join(f"{name}: {value}" for name, value in service.headers)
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
            env={**os.environ, "BENCH_BODY": file.name, "BENCH_HEADERS": headers},
            timeout=seconds + TIMEOUT_SECONDS,
        )
    report = json.loads(output.splitlines()[-1])
    if errors := [f"{count:,} {kind}" for kind, count in report.pop("errors").items() if count]:
        raise BenchError(f"wrk counted errors: {', '.join(errors)}")
    if not report["requests"]:
        raise BenchError(f"no request finished in {seconds} s")
    return Summary(**report)
