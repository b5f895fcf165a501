"""Subjects whose workflows route: by rules, to branches, and over the elements of an array."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from . import build
from .node import Answer, Function, Stage, Toml, adding
from .subjects import Tactus

FORWARD = Function("dlf", build.FORWARD)
ENDS = Function("dlf", build.ENDS)


def compact(value: object) -> bytes:
    """JSON as the node writes it."""
    return json.dumps(value, separators=(",", ":")).encode()


def digits(count: int) -> bytes:
    """An array with no 9, so that an element is still JSON when a stage has added 1 to it."""
    return compact([index % 9 for index in range(count)])


@dataclass
class Ruled(Tactus):
    """A chain of one function, in which every stage names the next: by a rule, if there is one."""

    when: str | None = None

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        (function,) = self.functions
        names = pairwise([*(f"stage{index}" for index in range(stages)), "end"])
        chain = [Stage(name, function, {"next": self._next(to)}) for name, to in names]
        return chain, adding(0 if function == FORWARD else stages)

    def _next(self, to: str) -> Toml:
        # With no rule to fall back on, a right answer shows that every condition held.
        return [{"when": self.when, "to": to}] if self.when else to


@dataclass
class Fork(Tactus):
    """A stage that forwards to as many branches as `stages`, and a join that forwards theirs."""

    functions: tuple[Function, ...] = (FORWARD, ENDS)

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        names = [f"branch{index}" for index in range(stages)]
        graph = [
            Stage("fork", FORWARD, {"next": {"all": names, "join": "join"}}),
            *(Stage(name, ENDS) for name in names),
            Stage("join", FORWARD),
        ]
        return graph, lambda body: compact({name: [body[0], body[-1]] for name in names})


class Each(Tactus):
    """A chain whose stages add 1 to every element of an array of `digits`."""

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        plain, _ = super()._workflow(stages)
        chain = [Stage(each.name, each.function, {**each.keys, "each": True}) for each in plain]
        return chain, lambda body: compact([digit + stages for digit in json.loads(body)])
