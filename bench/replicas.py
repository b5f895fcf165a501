"""Invokers of different speeds. Their stage sleeps, so that shared cores do not blur the speeds."""

from collections.abc import Sequence

from . import build
from .cluster import FRONT, NONE, Cluster
from .errors import BenchError
from .network import Network
from .node import Function, Service, Settings, Stage
from .processes import Site
from .subjects import Tactus

NAP = Function("dlf", build.NAP)
# Or a pool of sleepers would grow until no node had a limit. One workflow gets four of them.
FEW_WORKERS: Settings = {"class": {"best-effort": {"workers": 5}}}


class Replicas:
    """A front node that runs no stage, and an invoker on a host of its own for each nap."""

    def __init__(
        self,
        site: Site,
        subject: Tactus,
        network: Network,
        naps_ms: Sequence[int],
        keys: Settings = NONE,
    ) -> None:
        cluster = Cluster(site, subject, network.front.address)
        self._front = cluster.join(FRONT, None, {**keys, "roles": ["controller", "trigger", "mom"]})
        self.names = [f"replica-{number}" for number in range(len(naps_ms))]
        self._nodes = [
            cluster.join(name, network.add(), {**keys, **FEW_WORKERS}) for name in self.names
        ]
        cluster.await_members()
        self._naps_ms = naps_ms
        self._workflows: list[str] = []

    def deploy(self, name: str, settings: Settings = NONE, keys: Settings = NONE) -> Service:
        """Each answer is the nap that it took."""
        self._workflows.append(name)
        self.set_naps(self._naps_ms)
        return self._front.deploy(name, [Stage("nap", NAP, keys)], settings, bytes)

    def set_naps(self, naps_ms: Sequence[int]) -> None:
        for node, nap in zip(self._nodes, naps_ms, strict=True):
            for workflow in self._workflows:
                state = node.home / "state" / workflow
                state.mkdir(parents=True, exist_ok=True)
                (state / "next").write_text(str(nap))
                (state / "next").replace(state / "nap")


def slow_share(answers: Sequence[bytes], naps_ms: Sequence[int]) -> float:
    """The percentage that took the longest nap. Any answer that is no nap fails."""
    if strays := set(answers) - {b"%d" % nap for nap in naps_ms}:
        raise BenchError(f"no node naps for {strays} ms")
    return answers.count(b"%d" % max(naps_ms)) / len(answers) * 100
