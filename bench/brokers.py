"""The servers that `via` and the triggers use, and the time of a bare message through one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from . import build
from .node import Toml
from .processes import LOOPBACK, START_SECONDS, Site, Word, free_port, run, timed

LARGEST = 64 << 20
# The quick compiler alone, as the other would still be at work, on the same cores, when a run ends.
JAVA = ("kafka-java", "-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


@dataclass(frozen=True)
class Server:
    """A running broker."""

    kind: str  # as the timer takes it
    address: str
    url: str

    @property
    def backend(self) -> Mapping[str, Toml]:
        """Its table in a node file."""
        return {"kind": "nats" if self.kind == "jetstream" else self.kind, "url": self.url}

    def timer(self, **flags: str | int) -> tuple[Word, ...]:
        """The command of peers/broker, whose flags these are."""
        flags |= {"kind": self.kind, "broker": self.address}
        return (build.BROKER_TIMER, *(f"-{flag}={value}" for flag, value in flags.items()))

    def trips(self, **flags: str | int) -> list[float]:
        return timed(*self.timer(**flags))


def jetstream(site: Site, host: str = LOOPBACK) -> Server:
    port = free_port()
    config = f"""
        listen: "{host}:{port}"
        max_payload: {LARGEST}
        max_pending: {4 * LARGEST}
        jetstream {{ store_dir: "jetstream-{port}" }}
    """
    site.start("nats-server", "--config", site.write("nats.conf", config)).await_port(port, host)
    return Server("jetstream", f"{host}:{port}", f"nats://{host}:{port}")


def redis(site: Site, host: str = LOOPBACK) -> Server:
    port = free_port()
    flags = ("--save", "", "--appendonly", "yes", "--protected-mode", "no")
    site.start("redis-server", *flags, "--bind", host, "--port", str(port)).await_port(port, host)
    return Server("redis", f"{host}:{port}", f"redis://{host}:{port}")


def kafka(site: Site, host: str = LOOPBACK) -> Server:
    """One broker that is its own controller."""
    port, controller = free_port(), f"{host}:{free_port()}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{host}:{port},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": site.folder / "kafka",
        "message.max.bytes": LARGEST,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    file = site.write("kafka.properties", "".join(f"{k}={v}\n" for k, v in settings.items()))
    storage = ("kafka.tools.StorageTool", "format", "--cluster-id", "dGFjdHVzLWJlbmNobWFyaw")
    run(*JAVA, *storage, "--config", file, timeout=START_SECONDS)
    site.start(*JAVA, "kafka.Kafka", file).await_port(port, host)
    server = Server("kafka", f"{host}:{port}", f"{host}:{port}")
    server.trips(flight=8, time="2s")  # for its code to be compiled
    return server


def mosquitto(site: Site, host: str = LOOPBACK) -> Server:
    port = free_port()
    config = f"listener {port} {host}\nallow_anonymous true\nset_tcp_nodelay true\n"
    site.start("mosquitto", "-c", site.write("mosquitto.conf", config)).await_port(port, host)
    return Server("mqtt", f"{host}:{port}", f"mqtt://{host}:{port}")


@dataclass(frozen=True)
class Backend:
    name: str
    program: str
    start: Callable[[Site, str], Server]


NATS = Backend("nats", "nats-server", jetstream)
REDIS = Backend("redis", "redis-server", redis)
KAFKA = Backend("kafka", JAVA[0], kafka)
