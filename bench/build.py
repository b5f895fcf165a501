"""The files that the Makefile builds."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from .errors import BenchError

BENCH = Path(__file__).resolve().parent
BUILD = BENCH / "build"

HANDLER_DLF = BUILD / "handler.so"
HANDLER_WASM = BUILD / "handler.wasm"
FILTERS_DLF = BUILD / "filters.so"
FILTERS_WASM = BUILD / "filters.wasm"
BURN = BUILD / "burn.so"
FORWARD = BUILD / "forward.so"
ENDS = BUILD / "ends.so"
NAP = BUILD / "nap.so"
STALL = BUILD / "stall.so"
LAMBDA = BUILD / "lambda"
TICKS = BUILD / "ticks.so"
ARRIVALS = BUILD / "arrivals.so"
TEMPOS = TEMPOS_DLF, TEMPOS_WASM, TEMPOS_NATIVE, TEMPOS_PY, TEMPOS_JS = [
    BUILD / f"tempos{ending}" for ending in (".so", ".wasm", "-command", ".py", ".js")
]
HANDLER_PYTHON = BUILD / "handler.py"
COMMAND_NATIVE = BUILD / "command"
COMMAND_WASI = BUILD / "command.wasm"
ECHO = BUILD / "echo"
QUIC = BUILD / "quic"
GENERATOR = BUILD / "generate"
SPAWN_TIMER = BUILD / "spawn"
WAKE_TIMER = BUILD / "wake"
BROKER_TIMER = BUILD / "broker"
NATS_PEER = BUILD / "nats"
JETSTREAM_PEER = BUILD / "jetstream"
REDIS_PEER = BUILD / "redis"
WORKERD = BUILD / "workerd"
# A Python that has matplotlib.
PLOTTER = BUILD / "plotter"


def make(files: Iterable[Path]) -> None:
    """Bring the files up to date."""
    goals = sorted({str(file.relative_to(BENCH)) for file in files})
    # Compilers talk on stdout, which is kept for the report.
    done = subprocess.run(["make", "--silent", *goals], cwd=BENCH, stdout=sys.stderr, check=False)
    if done.returncode:
        raise BenchError("the build failed")
