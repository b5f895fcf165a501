"""The four experiments of TEMPOS."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .. import build, cluster
from ..model import Case, Figures, Metric, Plot, Scenario
from ..node import Function
from ..processes import Venue
from ..published import delivery, tempos
from ..published.tempos import Tempos
from ..subjects import Subjects
from .rows import P50, theirs

RIVALS = {0: "501 µs mean", 1: "under 600 µs", 3: "under 600 µs"}
RAMP = {
    10: "strict holds 3.1 ms throughout",
    100: "",
    250: "",
    500: "best effort degrades from here",
    750: "",
    1000: "best effort about 600 ms",
}


def tempos_paper(subjects: Subjects, seconds: int = 2) -> Scenario:
    binary, shared = subjects.dlf.binary, ExitStack()
    venue = Venue(shared)

    def subject(name: str, function: Function) -> Tempos:
        return Tempos(name, binary, (function,))

    def case(
        label: str, name: str, measure: Callable[[], Figures], caption: str, said: str
    ) -> Case:
        files = (build.ARRIVALS, build.BROKER_TIMER, build.GENERATOR, *build.TEMPOS)
        programs = (binary, "wrk", *cluster.PROGRAMS)
        return Case(label, name, files, programs, measure, caption=caption, notes=theirs(said))

    dlf = subject("dlf", Function("dlf", build.TEMPOS_DLF))

    caption = (
        f"**Delivery.** {delivery.RATE:,} strict events/s from a trigger through a broker to an"
        " invoker, on three hosts, beside best-effort flows of the same rate. One way, from the"
        " sending of a datagram until the handler starts. With gates, a cycle of 1 ms is split in"
        f" halves, and each host's windows open {delivery.OFFSET_US} µs after those of the last."
    )
    ways: list[tuple[str, str, Callable[[int, int], Figures]]] = [
        (label, dlf.name, partial(delivery.through_nodes, delivery.Line(dlf, True, is_gated)))
        for label, is_gated in (("gates", True), ("no gates", False))
    ]
    deliveries = [
        case(
            f"{label}, {rivals} best-effort",
            name,
            partial(measure, rivals, seconds),
            caption,
            said if label == "gates" else "",
        )
        for label, name, measure in (*ways, ("core NATS", "nats", delivery.through_nats))
        for rivals, said in RIVALS.items()
    ]

    caption = (
        "**Calls in a row,** by kind of function. Ours are over HTTP, and scaled to 5 minutes."
    )
    kinds = (
        ("dlf", dlf, "1,884k"),
        ("wasm", subject("wasm", Function("wasm", build.TEMPOS_WASM)), "183k"),
        ("spawn, C", subject("spawn", Function("spawn", build.TEMPOS_NATIVE)), "142k, in Rust"),
        ("spawn, Python", subject("spawn", Function("spawn", build.TEMPOS_PY, "python3")), "5k"),
        ("spawn, Node", subject("spawn", Function("spawn", build.TEMPOS_JS, "node")), "1k"),
    )
    calls = [
        case(label, each.name, partial(tempos.calls, each, seconds), caption, said)
        for label, each, said in kinds
    ]

    at_once = case(
        f"{tempos.STRICT_AT_ONCE} strict, {tempos.BEST_EFFORT_AT_ONCE} best-effort",
        dlf.name,
        partial(tempos.at_once, dlf, seconds),
        "**Functions at once,** in the paper's proportion to the cores, each with"
        f" {tempos.LONG_PASSES:,} passes over the text. Means and standard deviations.",
        "2 and 4 on 4 cores: strict in about half the time, with little variance",
    )

    stack = partial(tempos.whole_stack, dlf)

    def step(rate: int) -> Figures:
        with venue.of(stack) as (front, services):
            return tempos.step(front, services, rate, seconds)

    caption = (
        "**The whole stack.** One workflow of each class on the three hosts with gates, with"
        f" {tempos.RAMP_PASSES} passes a call. The median from when a request was due to its reply."
    )
    ramp = [
        case(f"step {number}", dlf.name, partial(step, rate), caption, said)
        for number, (rate, said) in enumerate(RAMP.items(), start=1)
    ]
    classes = (Metric.STRICT_MS, Metric.BEST_EFFORT_MS)
    return Scenario(
        "tempos",
        f"Each row takes {seconds} s, so these runs are shorter than the paper's.",
        [*deliveries, *calls, at_once, *ramp],
        [],
        rounds=1,
        shared=shared,
        plots=[
            Plot("Delivery of a strict event", deliveries, (P50, Metric.P90_US)),
            Plot("Median latency as both classes ramp up", ramp, classes, along=Metric.ASKED),
        ],
    )
