"""The claim of C3: a shorter tail when replicas change speed."""

from collections.abc import Sequence
from functools import partial

from .. import build, cluster
from ..model import Case, Derived, Figures, Metric, Plot, Scenario
from ..published import c3
from ..subjects import Subjects
from .rows import P50, theirs


def c3_paper(subjects: Subjects, seconds: int = 10) -> Scenario:
    dlf = subjects.dlf
    programs = (*dlf.programs, *cluster.PROGRAMS, c3.QUEUE.program)
    ours, *others = cases = [
        Case(
            label,
            dlf.name,
            (build.NAP, build.GENERATOR),
            programs,
            partial(c3.tail, dlf, policy, seconds),
        )
        for label, policy in (
            ("the C3 rule", c3.adaptive),
            ("round robin", c3.round_robin),
            ("one queue, via redis", c3.shared_queue),
        )
    ]
    said = theirs("up to 3×, against their own baselines")
    gains = [
        Derived(f"p99.9: {other.label} ÷ {ours.label}", (other, ours), _gain, notes=said)
        for other in others
    ]
    return Scenario(
        "c3",
        f"{c3.PACE.rate:,} requests/s for {seconds} s to {len(c3.NAPS_MS)} replicas with four"
        f" workers each. A call takes {min(c3.NAPS_MS)} ms, but {max(c3.NAPS_MS)} ms on one"
        f" replica, which is another every {c3.SHIFT_SECONDS} s.",
        [*cases, *gains],
        [],
        rounds=1,
        plots=[Plot("Latency by how a replica is chosen", cases, (P50, Metric.P999_US))],
    )


def _gain(rows: Sequence[Figures]) -> Figures:
    other, ours = (row[Metric.P999_US] for row in rows)
    return {Metric.RATIO: other / ours}
