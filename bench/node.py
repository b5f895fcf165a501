"""A running Tactus node, and the service that a deploy gives."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import procfs
from .errors import BenchError
from .processes import LOOPBACK, START_SECONDS, Site, poll, run

# Keys of a workflow file.
Settings = Mapping[str, str | int]


@dataclass(frozen=True)
class Service:
    """A running subject."""

    url: str
    pid: int  # of the process that serves the URL
    increments: int  # what a right answer has added to byte 0


@dataclass(frozen=True)
class Function:
    """What a Tactus stage runs."""

    kind: Literal["dlf", "wasm", "spawn"]
    file: Path

    def toml(self) -> str:
        path = json.dumps(str(self.file), ensure_ascii=False)
        return f"spawn = [{path}]" if self.kind == "spawn" else f"{self.kind} = {path}"


class Node:
    """Has default settings, and stops with its site."""

    def __init__(self, site: Site, binary: Path) -> None:
        self.site = site
        self._binary = binary
        # An inherited TACTUS_URL would send the deploy to someone's real node.
        self._env = {key: text for key, text in os.environ.items() if not key.startswith("TACTUS_")}
        home = site.folder / "home"
        home.mkdir(mode=0o700)
        self._env["TACTUS_HOME"] = str(home)

        any_port = f"{LOOPBACK}:0"
        ports = ("--listen", any_port, "--strict-listen", any_port, "--control", any_port)
        daemon = site.start(binary, "up", *ports, "--json", env=self._env)
        self.pid = daemon.pid
        self._addresses = json.loads(daemon.first_line())

    def deploy(
        self, name: str, stages: Sequence[Function], settings: Settings, *, isolate: bool
    ) -> Service:
        """The service is on the port of the workflow's class."""
        lines = [
            f"{key} = {json.dumps(value)}" for key, value in {"name": name, **settings}.items()
        ]
        for index, function in enumerate(stages):
            lines += ["", "[[stage]]", f'name = "stage{index}"', function.toml()]
            if isolate:
                lines.append("isolate = true")
        workflow = self.site.write("workflow.toml", "\n".join(lines) + "\n")
        run(self._binary, "deploy", workflow, env=self._env, timeout=START_SECONDS)
        address = self._addresses["strict_listen" if settings.get("qos") == "strict" else "listen"]
        return Service(f"{address}/invoke/{name}", self.pid, len(stages))

    def await_no_workers(self, seconds: int) -> None:
        if not poll(lambda: not procfs.workers(self.pid), seconds):
            raise BenchError(f"{procfs.workers(self.pid)} workers are left after {seconds} s")
