"""A running Tactus node, and the service that a deploy gives."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from . import procfs
from .errors import BenchError
from .processes import LOOPBACK, START_SECONDS, Site, Word, poll, run

# Keys of a workflow file.
type Toml = str | int | Sequence[Toml] | Mapping[str, Toml]
Settings = Mapping[str, Toml]
# Gives the right answer to a body.
Answer = Callable[[bytes], bytes]
Header = tuple[str, str]


def adding(increments: int) -> Answer:
    """To byte 0, as that many stages do."""
    return lambda body: bytes((first + increments) % 256 for first in body[:1]) + body[1:]


@dataclass(frozen=True)
class Service:
    """A running subject."""

    url: str
    pid: int  # of the process that serves the URL
    answer: Answer
    headers: Sequence[Header] = ()  # each request carries one, in turn


@dataclass(frozen=True)
class Function:
    """What a Tactus stage runs."""

    kind: Literal["dlf", "wasm", "spawn", "python", "lambda"]
    file: Path
    interpreter: str = ""  # of a spawned script


@dataclass(frozen=True)
class Stage:
    name: str
    function: Function
    keys: Mapping[str, Toml] = field(default_factory=dict)

    def toml(self) -> str:
        kind, path = self.function.kind, str(self.function.file)
        script = self.function.file.name
        values: dict[str, Toml] = {
            "spawn": [self.function.interpreter, script] if self.function.interpreter else [path],
            "lambda": [path],
            "python": f"{self.function.file.stem}:handle",
        }
        keys = {"name": self.name, kind: values.get(kind, path), **self.keys}
        return "\n".join(["[[stage]]", *_pairs(keys)])


class Node:
    """Has default settings unless it has a node file, and stops with its site."""

    def __init__(self, site: Site, binary: Path, config: Path | None = None) -> None:
        self.site = site
        self._binary = binary
        self._config: tuple[Word, ...] = ("--config", config) if config else ()
        # An inherited TACTUS_URL would send the deploy to someone's real node.
        self.env = {key: text for key, text in os.environ.items() if not key.startswith("TACTUS_")}
        self.home = site.folder / (config.stem if config else "home")
        self.home.mkdir(mode=0o700)
        self.env["TACTUS_HOME"] = str(self.home)
        self.start()

    def start(self) -> None:
        """After `kill`, this gives the same state folder a new process and new ports."""
        any_port = f"{LOOPBACK}:0"
        ports = ("--listen", any_port, "--strict-listen", any_port, "--control", any_port)
        command = (self._binary, "up", *ports, *self._config, "--json")
        self._daemon = self.site.start(*command, env=self.env)
        self.pid = self._daemon.pid
        self.addresses: Mapping[str, str] = json.loads(self._daemon.first_line())

    def kill(self) -> None:
        self._daemon.kill()

    def command(self, *words: Word) -> bytes:
        return run(self._binary, *words, env=self.env, timeout=START_SECONDS)

    def deploy(
        self, name: str, stages: Sequence[Stage], settings: Settings, answer: Answer
    ) -> Service:
        """The service is on the port of the workflow's class."""
        lines = [*_pairs({"name": name, **settings}), *(stage.toml() for stage in stages)]
        workflow = self.site.write("workflow.toml", "\n".join(lines) + "\n")
        for function in {stage.function for stage in stages}:
            # A deploy looks for source beside the workflow.
            if function.kind == "python" or function.interpreter:
                function.file.copy_into(self.site.folder)
        self.command("deploy", workflow)
        address = self.addresses["strict_listen" if settings.get("qos") == "strict" else "listen"]
        return Service(f"{address}/invoke/{name}", self.pid, answer)

    def await_log(self, workflow: str, text: str) -> None:
        if not poll(lambda: text.encode() in self.command("logs", workflow), START_SECONDS):
            raise BenchError(f"the log of {workflow} lacks {text!r} after {START_SECONDS} s")

    def await_no_workers(self, seconds: int) -> None:
        if not poll(lambda: not procfs.workers(self.pid), seconds):
            raise BenchError(f"{procfs.workers(self.pid)} workers are left after {seconds} s")


def toml(table: Mapping[str, Toml]) -> str:
    return "\n".join([*_pairs(table), ""])


def _pairs(table: Mapping[str, Toml]) -> list[str]:
    return [f"{key} = {_inline(value)}" for key, value in table.items()]


def _inline(value: Toml) -> str:
    if isinstance(value, str | int):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    return f"[{', '.join(map(_inline, value))}]"
