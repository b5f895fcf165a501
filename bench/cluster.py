"""Nodes that form a cluster, and the subjects whose stages are on two hosts."""

import json
import secrets
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from . import brokers
from .errors import BenchError
from .network import Host, Network
from .node import Answer, Node, Service, Settings, Stage, toml
from .processes import LOOPBACK, START_SECONDS, Site, Word, poll
from .subjects import Broker, Tactus

PROGRAMS = ("nats-server", "ip")
FRONT, BACK = "front", "back"
NONE: Settings = {}


class Cluster:
    """One NATS server with JetStream on this host, and the nodes that join it."""

    def __init__(self, site: Site, subject: Tactus, address: str = LOOPBACK) -> None:
        self.nodes: list[Node] = []
        self._site = site
        self._binary = subject.binary
        self._address = address
        nats = brokers.jetstream(site, address)
        key = site.write("cluster.key", secrets.token_hex(32))
        key.chmod(0o600)
        self._table = {"nats": [nats.url], "key_file": str(key)}

    def join(
        self, name: str, host: Host | None = None, keys: Settings = NONE, channel: Settings = NONE
    ) -> Node:
        """Start a node, on this host unless another is given, with more keys for its file."""
        listen = f"{host.address if host else self._address}:0"
        channel = {"adapter": "udp", "listen": listen, **channel}
        config = toml({"name": name, **keys, "cluster": self._table, "channel": [channel]})
        with host.entered() if host else nullcontext():
            node = Node(self._site, self._binary, self._site.write(f"{name}.toml", config))
        self.nodes.append(node)
        return node

    def await_members(self) -> None:
        def members() -> int:
            return len(json.loads(self.nodes[0].command("nodes", "--json")))

        if not poll(lambda: members() == len(self.nodes), START_SECONDS):
            raise BenchError(f"only {members()} of {len(self.nodes)} nodes have joined")


def is_on_back(stage: int) -> bool:
    """The stages change host at every step, and the first is away from the caller."""
    return stage % 2 == 0


@dataclass
class Spread(Tactus):
    """A node on each of two hosts. A chain of 1 stage crosses twice, and one of 5 six times."""

    @property
    def programs(self) -> tuple[Word, ...]:
        return (*super().programs, *PROGRAMS)

    def front(self, site: Site) -> Node:
        """Start both nodes, and return the one that the harness can call."""
        network = Network(site)
        back = network.add()
        cluster = Cluster(site, self, network.front.address)
        front = cluster.join(FRONT)
        cluster.join(BACK, back)
        cluster.await_members()
        return front

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        chain, answer = super()._workflow(stages)
        return [
            replace(stage, keys={**stage.keys, "on": {"node": BACK if is_on_back(at) else FRONT}})
            for at, stage in enumerate(chain)
        ], answer

    def _start(self, site: Site, stages: int) -> Service:
        return self.deploy(self.front(site), stages)


class Ends(Spread):
    """One stage that outputs a body's first and last bytes, so that the body crosses one way."""

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        chain, _ = super()._workflow(stages)
        return chain, lambda body: f"[{body[0]},{body[-1]}]".encode()


class SpreadBroker(Broker):
    """The stages are placed as those of `Spread`. The broker and the gateway are on the front."""

    @property
    def programs(self) -> tuple[Word, ...]:
        return (*super().programs, *PROGRAMS)

    def _start(self, site: Site, stages: int) -> Service:
        network = Network(site)
        front, back = network.front, network.add()
        places = [(back if is_on_back(at) else front).entered() for at in range(stages)]
        return self._start_in(site, front.address, places)
