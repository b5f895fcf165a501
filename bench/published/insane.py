"""The experiments of INSANE on many sinks and on raw frames."""

from statistics import fmean, median

from .. import nearby
from ..load import check, make_body, wrk
from ..model import Figures, Metric
from ..subjects import Tactus

EVENT_BYTES = 1024
MAX_BODY = "128MiB"


def to_sinks(subject: Tactus, sinks: int, seconds: int) -> Figures:
    with subject.node() as node:
        times, _ = nearby.attached(subject, node, seconds, EVENT_BYTES, "frames", "events", sinks)
    return {Metric.EVENTS: 1e6 / fmean(times)}


def frames_on_host(subject: Tactus, size: int, seconds: int) -> Figures:
    with subject.node() as node:
        times, _ = nearby.attached(subject, node, seconds, size, "frames", "frames", 1)
    return {Metric.FRAME_MS: median(times) / 1000, Metric.FRAMES: 1e6 / fmean(times)}


def frames_across(subject: Tactus, size: int, seconds: int) -> Figures:
    frame = make_body(size)
    with subject.having(max_body=MAX_BODY).serve(1) as service:
        check(service, frame)
        summary = wrk(service, frame, connections=1, seconds=seconds)
    return {Metric.FRAME_MS: summary.p50_us / 1000, Metric.FRAMES: summary.per_second}
