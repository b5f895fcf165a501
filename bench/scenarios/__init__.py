"""Which subjects meet which load, and the targets that the figures must reach."""

from ..adapters import Ends
from ..model import Scenario
from ..subjects import Subjects
from .c3 import c3_paper
from .chains import chain, commands, footprint, large
from .channels import adapters
from .diffuse import diffuse_paper
from .insane import insane_paper
from .nearby import local, metrics, python, tick
from .nodes import agree, balance, bulk, hop, shared_link
from .qos import overload, scaled_to_zero, strict
from .routing import fanout, rules
from .stored import async_runs, backlog
from .tempos import tempos_paper
from .wide import wide

# The headline, and the scenarios that repeat a published experiment.
QUICK = ("chain", "tempos", "diffuse", "insane", "adapters", "c3")


def catalogue(
    subjects: Subjects, seconds: int | None, ends: Ends | None = None
) -> dict[str, Scenario]:
    """With no `seconds`, each scenario has its own."""
    timing = (seconds,) if seconds else ()
    scenarios = (
        *(scenario(subjects, *timing) for scenario in (chain, large, commands)),
        footprint(subjects),
        *(scenario(subjects, *timing) for scenario in (strict, overload, scaled_to_zero)),
        *(scenario(subjects, *timing) for scenario in (rules, fanout, async_runs)),
        backlog(subjects),
        *(scenario(subjects, *timing) for scenario in (tick, python, local, metrics)),
        *(scenario(subjects, *timing) for scenario in (hop, bulk, shared_link, balance)),
        agree(subjects),
        adapters(subjects, ends),
        *(
            paper(subjects, *timing)
            for paper in (tempos_paper, diffuse_paper, insane_paper, c3_paper)
        ),
        wide(subjects),
    )
    return {scenario.name: scenario for scenario in scenarios}
