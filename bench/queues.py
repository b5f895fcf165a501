"""The systems that store a run, answer 202, and keep its result for the caller to fetch."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from . import build
from .errors import BenchError, NotRun
from .load import TIMEOUT_SECONDS, Caller, Connection, verify
from .node import Header, Node, Service, adding
from .processes import LOOPBACK, Word, free_port, poll, run, temporary_site
from .subjects import Tactus

RESPOND_ASYNC = ("Prefer", "respond-async")
SAMPLES = 100
SYNC_ALWAYS_SINCE = (2, 10)


@dataclass(frozen=True)
class Listing:
    """What a store holds."""

    unfinished: int
    succeeded: int
    failed: int
    latest: Sequence[str]  # ids

    @property
    def total(self) -> int:
        return self.unfinished + self.succeeded + self.failed


@dataclass(frozen=True)
class Queue:
    """A running subject. The peer has the same API as Tactus, as far as this uses it."""

    service: Service
    runs_url: str
    runs_headers: Sequence[Header] = ()

    @staticmethod
    def on(node: Node, service: Service) -> Queue:
        """For a node's only workflow."""
        token = (node.home / "token").read_text().strip()
        return Queue(
            replace(service, headers=[RESPOND_ASYNC]),
            f"{node.addresses['control']}/v1/runs",
            [("Authorization", f"Bearer {token}")],
        )

    def submit(self, body: bytes, timeout: int = TIMEOUT_SECONDS) -> str:
        """Return the run's id."""
        with Caller(self.service, timeout) as caller:
            return str(json.loads(caller.post(body, HTTPStatus.ACCEPTED))["run"])

    def listing(self, limit: int = 0) -> Listing:
        with Connection(self.runs_url) as connection:
            path = f"{urlsplit(self.runs_url).path}?limit={limit}"
            found = json.loads(connection.request(path, headers=self.runs_headers))
        latest = [record["run"] for record in found["runs"]]
        return Listing(found["unfinished"], found["succeeded"], found["failed"], latest)

    def await_empty(self, seconds: int) -> None:
        if not poll(lambda: not self.listing().unfinished, seconds):
            raise BenchError(f"{self.listing().unfinished:,} runs are unfinished after {seconds} s")

    def check(self, body: bytes, accepted: int, runs: Sequence[str]) -> None:
        """Fail unless all have succeeded, and these runs and the latest have the right output."""
        listing = self.listing(SAMPLES)
        if listing.failed or listing.succeeded < accepted:
            raise BenchError(
                f"{listing.succeeded:,} of {accepted:,} runs succeeded,"
                f" and {listing.failed:,} failed"
            )
        with Connection(self.service.url) as connection:
            for each in (*runs, *listing.latest):
                verify(connection.request(f"/runs/{each}/output"), self.service.answer(body))


class Stored:
    """Tactus, called with `Prefer: respond-async`."""

    def __init__(self, tactus: Tactus) -> None:
        self._tactus = tactus
        self.name, self.files, self.programs = tactus.name, tactus.files, tactus.programs

    def durability(self) -> str:
        once = self._tactus.settings.get("delivery") == "at-most-once"
        return (
            "The event is flushed to disk before the 202,"
            + (" a note before the run begins," if once else "")
            + " and the result before it counts."
        )

    @contextmanager
    def serve(self, stages: int) -> Iterator[Queue]:
        with self._tactus.node() as node:
            yield Queue.on(node, self._tactus.deploy(node, stages))


@dataclass
class JetStream:
    """One server with file storage, a Go gateway, and a Go consumer that runs every stage."""

    sync_always: bool
    name = "jetstream"
    files: tuple[Path, ...] = (build.JETSTREAM_PEER,)
    programs: tuple[Word, ...] = ("nats-server",)

    def durability(self) -> str:
        how = (
            "`sync_interval: always`. The event is flushed to disk before the 202, and the result"
            " before it counts"
            if self.sync_always
            else "its default, which flushes on a timer. A power cut can lose events that got a"
            " 202, and results that were counted"
        )
        return f"nats-server {_nats_version()} with {how}."

    @contextmanager
    def serve(self, stages: int) -> Iterator[Queue]:
        version = _nats_version()
        if self.sync_always and tuple(map(int, version.split("."))) < SYNC_ALWAYS_SINCE:
            raise NotRun(f"`sync_interval: always` needs nats-server 2.10, and this is {version}")
        with temporary_site() as site:
            port = free_port()
            sync = ", sync_interval: always" if self.sync_always else ""
            config = f'listen: "{LOOPBACK}:{port}"\njetstream {{ store_dir: "store"{sync} }}\n'
            site.start("nats-server", "--config", site.write("nats.conf", config)).await_port(port)
            peer = (build.JETSTREAM_PEER, f"-broker={LOOPBACK}:{port}")
            site.start(*peer, f"-stages={stages}").first_line()
            gateway = site.start(*peer)
            url = gateway.first_line()
            yield Queue(Service(f"{url}/invoke", gateway.pid, adding(stages)), f"{url}/runs")


QueueSubject = Stored | JetStream


def _nats_version() -> str:
    said = run("nats-server", "--version", timeout=TIMEOUT_SECONDS).decode()
    if not (version := re.search(r"\d+\.\d+\.\d+", said)):
        raise BenchError(f"nats-server gives no version: {said}")
    return version[0]
