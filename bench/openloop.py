"""Offers requests at a constant rate, through the generator of the crate in load/."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from urllib.parse import urlsplit

from . import build
from .load import SMALL, TIMEOUT_SECONDS
from .node import Service
from .processes import Site


@dataclass(frozen=True)
class Pace:
    rate: int
    connections: int
    priority: int | None = None  # under SCHED_FIFO
    tick_ms: int = 0
    patience: int = TIMEOUT_SECONDS  # for the last replies


@dataclass(frozen=True)
class Report:
    """The generator's `Report`, which documents each field."""

    due: int
    statuses: Mapping[str, int]
    errors: Mapping[str, int]
    unanswered: int
    unsent: int
    offered_per_second: float
    completed_per_second: float
    latency: Mapping[str, float] | None
    lateness: Mapping[str, float]
    cpu_share: float

    def count(self, *statuses: int) -> int:
        return sum(self.statuses.get(str(status), 0) for status in statuses)

    def __str__(self) -> str:
        fates = {f"status {status}": count for status, count in self.statuses.items()}
        fates |= {**self.errors, "unanswered": self.unanswered, "unsent": self.unsent}
        return ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)


class Offer:
    """Load that has begun by the time this is made. The services share one port, and take turns."""

    def __init__(
        self,
        site: Site,
        services: Sequence[Service],
        pace: Pace,
        seconds: float,
        body: bytes = SMALL,
    ) -> None:
        self.pace = pace
        self._seconds = seconds
        # One for each generator, as another may still be reading its own.
        file = site.folder / f"body-{len(site.daemons)}"
        file.write_bytes(body)
        urls = [urlsplit(service.url) for service in services]
        self._generator = site.start(
            build.GENERATOR,
            urls[0].netloc,
            *(url.path or "/" for url in urls),
            f"--body={file}",
            f"--rate={pace.rate}",
            f"--connections={pace.connections}",
            *([f"--priority={pace.priority}"] if pace.priority else []),
            f"--tick={pace.tick_ms}ms",
            f"--duration={seconds * 1000:.0f}ms",
            f"--patience={pace.patience}s",
        )
        self._generator.first_line()

    def report(self) -> Report:
        """Wait for the load to end."""
        said = json.loads(self._generator.last_line(self._seconds + 2 * self.pace.patience))
        return Report(**{each.name: said[each.name] for each in fields(Report)})
