"""Every interface and feature, one axis at a time, ranked by distance from the bare cost."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from .. import brokers, build, nearby
from ..model import Case, Derived, Figures, Metric, Plot, Row, Scenario, Target
from ..node import Function
from ..processes import Site, Venue, Word
from ..subjects import Subjects, Tactus
from ..wide import routes
from ..wide.doors import HTTP1, HTTP2, Load

BASE = Load()
# Cost may grow by this much more than the work, since a run so short is that uncertain.
SLACK = 1.5
FILES = (build.ECHO, build.SPAWN_TIMER, build.WAKE_TIMER, build.BROKER_TIMER, build.COMMAND_NATIVE)


@dataclass(frozen=True)
class Axis:
    """Loads that differ from the base in one way. The last is ten times `tenth`."""

    loads: dict[str, Load]
    tenth: Load


SIZES = Axis(
    {"0 B": Load(size=0), "100 KiB": Load(size=100 << 10), "25 MB": Load(size=25_000_000)},
    tenth=Load(size=2_500_000),
)
# The local client's timer marks a body's two ends, so it cannot send an empty one.
SOME_BYTES = replace(SIZES, loads={k: load for k, load in SIZES.loads.items() if load.size})
CONNECTIONS = Axis({"1,000 connections": Load(connections=1000)}, tenth=Load(connections=100))
IN_FLIGHT = replace(CONNECTIONS, loads={"1,000 in flight": Load(connections=1000)})
STAGES = Axis({"50 stages": Load(stages=50)}, tenth=Load(stages=5))
WORKFLOWS = Axis({"100 workflows": Load(workflows=100)}, tenth=Load(workflows=10))


@dataclass(frozen=True)
class Route:
    label: str
    subject: Tactus
    start: Callable[[Site], routes.Timer]
    bare: str
    axes: Sequence[Axis] = (SIZES, CONNECTIONS, STAGES)
    programs: Sequence[Word] = ()
    name: str = ""  # for `--only`, if not that of the subject


def wide(subjects: Subjects) -> Scenario:
    shared = ExitStack()
    venue = Venue(shared)
    cases: list[Row] = []
    growths: list[Derived] = []
    for route in _routes(subjects):
        case = partial(_case, venue, route)
        cases.append(case(route.label, BASE))
        for axis in route.axes:
            *lesser, top = (case(f"{route.label}, {k}", load) for k, load in axis.loads.items())
            tenth = replace(case(f"{top.label} ÷ 10", axis.tenth), shown=False)
            cases += [*lesser, tenth, top]
            caption = "What each largest load costs, against a tenth of it."
            growths.append(Derived(top.label, (top, tenth), _growth, caption=caption))
    steepest = Derived("the steepest growth", growths, _steepest, shown=False)
    return Scenario(
        "wide",
        "The time that a caller waits. The base case is 1 KiB through one DLF stage, by HTTP/1.1 on"
        " one connection, and each row names how it differs. Each is timed for a fraction of a"
        " second, just before its bare cost.",
        [*cases, *growths, steepest],
        [Target(Metric.EXCESS, steepest, "≤", SLACK)],
        rounds=1,
        shared=shared,
        plots=[Plot("The furthest from their bare cost", cases, [Metric.RATIO], most=15)],
        ranked_by=(Metric.RATIO, Metric.EXCESS),
    )


def _routes(subjects: Subjects) -> Iterator[Route]:
    dlf = subjects.dlf

    def kind(subject: Tactus, extra: routes.Extra = routes.nothing, bare: str = "hyper") -> Route:
        return Route(subject.name, subject, partial(routes.http, subject, extra, HTTP1), bare)

    def feature(
        label: str,
        start: Callable[[Tactus, Site], routes.Timer],
        bare: str,
        axes: Sequence[Axis],
        *programs: Word,
    ) -> Route:
        return Route(label, dlf, partial(start, dlf), bare, axes, programs, start.__name__)

    yield replace(kind(dlf), label="HTTP/1.1")
    http2 = partial(routes.http, dlf, routes.nothing, HTTP2)
    yield Route("HTTP/2", dlf, http2, "hyper", (SIZES, CONNECTIONS), name="http2")
    yield feature("TLS", routes.tls, "hyper with rustls", (SIZES, CONNECTIONS), "openssl")
    yield feature("CLI", routes.cli, "a process + hyper", (SIZES,))
    yield feature("MQTT", routes.mqtt, "2 messages", (SIZES, IN_FLIGHT), "mosquitto")
    yield feature("local client", routes.local, "a wake", (SOME_BYTES,), nearby.timer(dlf))

    yield replace(
        kind(subjects.dlf_isolated, routes.wakes, "hyper + a wake a stage"), axes=[STAGES]
    )
    yield from map(kind, (subjects.wasm, subjects.wasi, subjects.python))
    yield kind(subjects.spawn, routes.processes, "hyper + a process a stage")
    yield kind(subjects.lambda_, routes.requests, "hyper, and again for each stage")

    every = (SIZES, CONNECTIONS, STAGES)
    yield feature(
        "two nodes", routes.channel, "hyper, and again for every two hops", every, "nats-server"
    )
    yield feature("async", routes.stored, "hyper + a flush", every)
    for backend in (brokers.NATS, brokers.REDIS, brokers.KAFKA):
        start, bare = partial(routes.via, dlf, backend), "hyper + a message a hop"
        name = f"via-{backend.name}"
        yield Route(f"via {backend.name}", dlf, start, bare, every, [backend.program], name)

    stall = Tactus("stall", dlf.binary, (Function("dlf", build.STALL),))
    for label, fast, slow in (
        ("beside a workflow that sleeps", dlf, stall),
        ("beside a workflow that computes", dlf, subjects.burn),
        ("among slow calls of its own workflow", stall, stall),
    ):
        both = replace(dlf, functions=(*fast.functions, *slow.functions))
        start = partial(routes.beside, fast, slow)
        yield Route(label, both, start, "hyper, beside the same", (), ["wrk"], "mix")

    yield feature("deploy", routes.deploy, "2 processes + a flush", (SIZES, STAGES))
    yield feature("restart", routes.restart, "hyper's start", (WORKFLOWS,))


def _case(venue: Venue, route: Route, label: str, load: Load) -> Case:
    def measure() -> Figures:
        with venue.of(route.start) as timer:
            ours, bare = timer(load)
        return {Metric.TACTUS_US: ours, Metric.BARE_US: bare, Metric.RATIO: ours / bare}

    subject = route.subject
    programs = ("h2load", "curl", *subject.programs, *route.programs)
    name, files = route.name or subject.name, (*FILES, *subject.files)
    return Case(label, name, files, programs, measure, notes={"The bare work": route.bare})


def _growth(rows: Sequence[Figures]) -> Figures:
    """The work grows tenfold, or as the bare cost does where it outgrows a cache."""
    top, tenth = rows
    ours, bare = (top[metric] / tenth[metric] for metric in (Metric.TACTUS_US, Metric.BARE_US))
    return {
        Metric.TACTUS_GROWTH: ours,
        Metric.BARE_GROWTH: bare,
        Metric.EXCESS: ours / max(10, bare),
    }


def _steepest(rows: Sequence[Figures]) -> Figures:
    return {Metric.EXCESS: max(row[Metric.EXCESS] for row in rows)}
