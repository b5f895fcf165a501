"""The systems under test. Each serves a chain of stages at a URL, and knows nothing of load."""

import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

from . import build
from .node import Answer, Function, Header, Node, Service, Settings, Stage, Toml, adding
from .processes import LOOPBACK, Site, Word, free_port, temporary_site


class Subject(ABC):
    name: str  # as `--only` takes it

    @property
    @abstractmethod
    def files(self) -> tuple[Path, ...]:
        """What must be built first."""

    @property
    def programs(self) -> tuple[Word, ...]:
        """What must be installed."""
        return ()

    @contextmanager
    def serve(self, stages: int) -> Iterator[Service]:
        """Run a fresh chain for the length of the block."""
        with temporary_site() as site:
            yield self._start(site, stages)

    def start_beside(self, node: Node, stages: int) -> Service:
        """Run a chain for as long as the node, and on it if the subject is Tactus."""
        return self._start(node.site, stages)

    @abstractmethod
    def _start(self, site: Site, stages: int) -> Service: ...


@dataclass
class Hyper(Subject):
    """An echo server: the cost of HTTP alone, with no stages."""

    runtime: Literal["current-thread", "multi-thread"]
    name = "hyper"
    files = (build.ECHO,)

    def _start(self, site: Site, stages: int) -> Service:
        server = site.start(build.ECHO, self.runtime)
        return Service(server.first_line(), server.pid, adding(0))


class Workerd(Subject):
    """One workerd process with a worker per stage. The first stage owns the socket."""

    name = "workerd"
    files = (build.WORKERD,)

    def _start(self, site: Site, stages: int) -> Service:
        port = free_port()
        shutil.copy(build.BENCH / "peers/workerd/stage.js", site.folder)
        services = ",".join(self._service(index, stages) for index in range(stages))
        config = f"""
            using Workerd = import "/workerd/workerd.capnp";
            const config :Workerd.Config = (
                services = [{services}],
                sockets = [(name = "http", address = "{LOOPBACK}:{port}", service = "stage0")],
            );"""
        server = site.start(build.WORKERD, "serve", site.write("config.capnp", config))
        server.await_port(port)
        return Service(f"http://{LOOPBACK}:{port}", server.pid, adding(stages))

    @staticmethod
    def _service(index: int, stages: int) -> str:
        binding = f'(name = "NEXT", service = "stage{index + 1}")' if index + 1 < stages else ""
        return f"""
            (name = "stage{index}", worker = (
                modules = [(name = "stage.js", esModule = embed "stage.js")],
                compatibilityDate = "2026-12-01",
                bindings = [{binding}],
            ))"""


@dataclass
class Broker(Subject):
    """A broker, a Go gateway and a Go process per stage."""

    name: str
    peer: Path
    server: tuple[str, ...]  # a command that takes an address next, and then `--port N`

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.peer,)

    @property
    def programs(self) -> tuple[Word, ...]:
        return (self.server[0],)

    def _start(self, site: Site, stages: int) -> Service:
        return self._start_in(site, LOOPBACK, [nullcontext()] * stages)

    def _start_in(
        self, site: Site, address: str, places: Sequence[AbstractContextManager[None]]
    ) -> Service:
        """Each stage starts inside its place."""
        port, stages = free_port(), len(places)
        site.start(*self.server, address, "--port", str(port)).await_port(port, address)
        peer = (self.peer, f"-broker={address}:{port}")
        for index, place in enumerate(places):
            with place:
                site.start(*peer, f"-stage={index}", f"-last={index + 1 == stages}").first_line()
        gateway = site.start(*peer)
        return Service(gateway.first_line(), gateway.pid, adding(stages))


@dataclass
class Tactus(Subject):
    """One node with default settings and one workflow, whose stages take the functions in turn."""

    name: str
    binary: Path
    functions: tuple[Function, ...]
    isolate: bool = False
    settings: Settings = field(default_factory=dict)
    headers: Sequence[Header] = ()  # as in a `Service`
    keys: Settings = field(default_factory=dict)  # of every stage

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(function.file for function in self.functions)

    @property
    def programs(self) -> tuple[Word, ...]:
        return (self.binary,)

    def having(self, **settings: Toml) -> Tactus:
        return replace(self, settings={**self.settings, **settings})

    @contextmanager
    def node(self) -> Iterator[Node]:
        """Run an empty node for the length of the block."""
        with temporary_site() as site:
            yield Node(site, self.binary)

    def deploy(self, node: Node, stages: int, name: str | None = None) -> Service:
        graph, answer = self._workflow(stages)
        service = node.deploy(name or self.name, graph, self.settings, answer)
        return replace(service, headers=self.headers)

    @contextmanager
    def deployed(self, node: Node, stages: int) -> Iterator[Service]:
        """Under a name of its own, so that no backend has events for it, and removed afterwards."""
        name = f"{self.name}-{secrets.token_hex(4)}"
        yield self.deploy(node, stages, name)
        node.command("remove", name)

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        keys = {**self.keys, "isolate": True} if self.isolate else self.keys
        functions = enumerate(islice(cycle(self.functions), stages))
        return [Stage(f"stage{index}", each, keys) for index, each in functions], adding(stages)

    def start_beside(self, node: Node, stages: int) -> Service:
        return self.deploy(node, stages)

    def _start(self, site: Site, stages: int) -> Service:
        return self.deploy(Node(site, self.binary), stages)


class Subjects:
    """Every subject, given the Tactus binary to measure."""

    def __init__(self, tactus: Path) -> None:
        self.hyper = (Hyper("current-thread"), Hyper("multi-thread"))

        redis = ("redis-server", "--save", "", "--appendonly", "no", "--bind")
        self.nats = Broker("nats", build.NATS_PEER, ("nats-server", "--addr"))
        self.peers = (Workerd(), self.nats, Broker("redis", build.REDIS_PEER, redis))

        dlf = Function("dlf", build.HANDLER_DLF)
        wasm = Function("wasm", build.HANDLER_WASM)
        spawn = Function("spawn", build.COMMAND_NATIVE)
        self.dlf = Tactus("dlf", tactus, (dlf,))
        self.wasm = Tactus("wasm", tactus, (wasm,))
        self.dlf_isolated = Tactus("dlf-isolated", tactus, (dlf,), isolate=True)
        self.wasm_isolated = Tactus("wasm-isolated", tactus, (wasm,), isolate=True)
        self.wasi = Tactus("wasi", tactus, (Function("wasm", build.COMMAND_WASI),))
        self.spawn = Tactus("spawn", tactus, (spawn,))
        self.python = Tactus("python", tactus, (Function("python", build.HANDLER_PYTHON),))
        self.lambda_ = Tactus("lambda", tactus, (Function("lambda", build.LAMBDA),))
        self.mixed = Tactus("mixed", tactus, (dlf, wasm, spawn))
        self.burn = Tactus("burn", tactus, (Function("dlf", build.BURN),))
        self.filters = (
            Tactus("dlf", tactus, (Function("dlf", build.FILTERS_DLF),)),
            Tactus("wasm", tactus, (Function("wasm", build.FILTERS_WASM),)),
        )
