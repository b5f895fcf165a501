"""What it costs to route a run: rules, branches, `each` and keys."""

from dataclasses import replace
from functools import partial

from .. import measure
from ..graphs import FORWARD, Each, Fork, Ruled, compact, digits
from ..load import SMALL, make_body
from ..model import Case, Derived, Metric, Scenario, Target
from ..subjects import Subjects
from .rows import P50, STAGES, counted, difference, wrk_case

# So many that the host's changes of speed, a quarter of a request, come to 0.1 µs a rule.
RULES = 100
READING = compact({"sensor": "line-4", "score": 0.93, "unit": "mm", "count": 12})
BRANCHES = 4
ELEMENTS = (10, 10_000)
KEYS = 32


def rules(subjects: Subjects, seconds: int = 1) -> Scenario:
    dlf = subjects.dlf
    editing = Ruled(dlf.name, dlf.binary, dlf.functions, headers=[("X-Line", "four")])
    # To add 1 to its first byte would spoil the JSON.
    forwarding = replace(editing, functions=(FORWARD,))

    def compare(
        subject: Ruled, body: bytes, label: str, *conditions: str
    ) -> tuple[list[Case], list[Derived]]:
        method = partial(measure.latency, body=body, seconds=seconds)
        plain = wrk_case(label, subject, RULES, method)
        ruled = [
            wrk_case(f"`{when}`", replace(subject, when=when), RULES, method) for when in conditions
        ]
        costs = [_each(f"one {case.label}", case, plain, RULES) for case in ruled]
        return [plain, *ruled], costs

    conditions = ("attributes.method == 'POST'", "attributes['header.x-line'] == 'four'")
    cases, costs = compare(editing, SMALL, "no rules", *conditions)
    json_cases, json_costs = compare(forwarding, READING, "no rules, JSON", "output.score > 0.8")
    return Scenario(
        "rules",
        f"{RULES} DLF stages with a plain `next`, and with a rule on each, at 1 connection for"
        f" {seconds} s. The body has 64 bytes, or is a JSON object of {len(READING)}.",
        [*cases, *json_cases, *costs, *json_costs],
        [Target(Metric.EACH_US, costs[0], "<", 2)],
        rounds=5,
    )


def fanout(subjects: Subjects, seconds: int = 1) -> Scenario:
    dlf = subjects.dlf
    fork, each = Fork(dlf.name, dlf.binary), Each(dlf.name, dlf.binary, dlf.functions)
    latency = partial(measure.latency, seconds=seconds)

    def forks(size: str, body: bytes) -> tuple[Case, Case]:
        method = partial(latency, body=body)
        return (
            wrk_case(f"{size}, 1 branch", fork, 1, method),
            wrk_case(f"{size}, {BRANCHES} branches", fork, BRANCHES, method),
        )

    def spread(label: str, header: str) -> Case:
        subject = replace(dlf, headers=[(header, f"sensor-{key}") for key in range(KEYS)])
        return wrk_case(label, subject, STAGES, partial(measure.throughput, seconds=seconds))

    one, many = forks("8 MiB", make_body(8 << 20))
    small = forks("64 bytes", SMALL)
    plain = counted(dlf, 1, partial(latency, body=SMALL))
    arrays = {
        count: wrk_case(f"each of {count:,}", each, 1, partial(latency, body=digits(count)))
        for count in ELEMENTS
    }
    costs = [_each(f"an element of {n:,}", case, plain, n) for n, case in arrays.items()]
    # A header that means nothing, so that wrk and the parser have the same work in both.
    keys = [spread("no keys", "Sensor-Key"), spread(f"{KEYS} keys", "Tactus-Key")]
    return Scenario(
        "fanout",
        "A fork to branches that read the body's first and last bytes, with its join, and an `each`"
        f" stage, at 1 connection. Then {STAGES} stages at {measure.CONNECTIONS} connections,"
        f" with and without `Tactus-Key`. {seconds} s each.",
        [one, many, *small, plain, *arrays.values(), *costs, *keys],
        [Target(P50, many, "≤", 1.3, over=one)],
        rounds=7,
    )


def _each(label: str, case: Case, plain: Case, count: int) -> Derived:
    return Derived(label, (case, plain), partial(difference, per=count, metric=Metric.EACH_US))
