"""Calls a stage's Python function for each event. `mod.rs` is the other side.

Usage: host.py MODULE:FUNCTION ARENA INPUT OUTPUT, of which the last three are descriptors.
It needs nothing but the standard library, of any Python from 3.11.
"""

import importlib
import json
import mmap
import os
import sys
from collections.abc import Callable
from functools import reduce
from struct import Struct
from types import CoroutineType
from typing import Any

DONE, FAIL, SET, FORWARD, WRITE, INPUT, PART, EDIT, OUTPUT = range(9)
NOTHING = 2**64 - 1
CALL, JOB, PLACE = Struct("4Q"), Struct("6Q"), Struct("2Q")
FINISHED = CALL.pack(DONE, 0, 0, 0)
FORWARDED = CALL.pack(FORWARD, 0, 0, 0)
# A larger output is copied straight into the arena.
SMALL = 16 << 10

HANDLER = sys.argv[1]
ARENA_FILE, FROM_WORKER, TO_WORKER = map(int, sys.argv[2:])
ARENA = memoryview(mmap.mmap(ARENA_FILE, 0))
READ_ONLY = ARENA.toreadonly()
# Numpy's arrays and numbers have `tolist`.
ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=lambda it: _plain(it)
)


class Event:
    """Its views are of shared memory, and hold other bytes once the function has returned."""

    __slots__ = ("_attributes", "_body", "_calls", "_edited", "_is_typed", "_job")

    def __init__(self, job: tuple[int, ...]) -> None:
        self._job = job
        self._body: memoryview | None = None
        self._edited: memoryview | None = None
        self._attributes: dict[str, str] | None = None
        self._is_typed = False
        # Those that need no answer go with the next that does.
        self._calls = b""

    @property
    def body(self) -> memoryview:
        """The input, read-only."""
        if self._body is None:
            start, size = self._job[:2]
            if size == NOTHING:
                start, size = self._ask(INPUT)
            self._body = READ_ONLY[start : start + size]
        return self._body

    @property
    def attributes(self) -> dict[str, str]:
        """All of them. To change one, call `set`."""
        if self._attributes is None:
            start, size = self._job[2:4]
            words = str(ARENA[start : start + size], errors="replace").split("\0")
            pairs = zip(words[::2], words[1::2], strict=False)
            self._attributes = {key: text for key, text in pairs if not key.startswith("tactus.")}
        return self._attributes

    def json(self) -> Any:
        """The input, parsed."""
        return json.loads(bytes(self.body))

    def get(self, key: str, default: str | None = None) -> str | None:
        """An attribute."""
        return self.attributes.get(key, default)

    def set(self, key: str, value: object) -> None:
        """Set an attribute for this stage, the later ones and the reply."""
        self.attributes[key] = text = str(value)
        self._is_typed |= key == "content-type"
        self._calls += _call(SET, key.encode(), text.encode())

    def part(self, name: str) -> memoryview | None:
        """In a join, the output of the branch that starts at that stage."""
        start, size = self._ask(PART, name.encode())
        return None if size == NOTHING else READ_ONLY[start : start + size]

    def forward(self) -> None:
        """Make the input the output."""
        self._calls += FORWARDED

    def edit(self) -> memoryview:
        """Make the input, writable, the output."""
        if self._job[4]:
            start, size = self._job[:2]
            self._calls += FORWARDED
        else:
            start, size = self._ask(EDIT)
            self._body = READ_ONLY[start : start + size]
        self._edited = ARENA[start : start + size]
        return self._edited

    def output(self, size: int) -> memoryview:
        """Make a buffer of zeros the output. Another call resizes it, and may move it."""
        start, given = self._ask(OUTPUT, number=size)
        if given == NOTHING:
            raise MemoryError(f"an output of {size} bytes is over `max_body`, or has no room")
        return ARENA[start : start + given]

    def fail(self, message: str) -> None:
        """Fail the stage, with a message for the caller."""
        self._calls += _call(FAIL, message.encode(errors="replace"))

    def _ask(self, call: int, text: bytes = b"", number: int = 0) -> tuple[int, ...]:
        calls, self._calls = self._calls + _call(call, text, number=number), b""
        _send(calls)
        return PLACE.unpack(os.read(FROM_WORKER, PLACE.size))

    def _give(self, result: object) -> None:
        if result is self._body or result is self._edited:
            return self.forward()
        if isinstance(result, bytes | bytearray | memoryview):
            view = memoryview(result)
            output = view.cast("B") if view.nbytes and view.c_contiguous else view.tobytes()
        else:
            text = result if isinstance(result, str) else ENCODER.encode(result)
            output = text.encode()
            if not self._is_typed:
                kind = b"text/plain; charset=utf-8" if text is result else b"application/json"
                self._calls += _call(SET, b"content-type", kind)
        if len(output) <= SMALL:
            self._calls += _call(WRITE, bytes(output))
        else:
            self.output(len(output))[:] = output
        return None


def _call(call: int, first: bytes = b"", second: bytes = b"", number: int = 0) -> bytes:
    return CALL.pack(call, number, len(first), len(second)) + first + second


def _send(calls: bytes) -> None:
    while calls:
        calls = calls[os.write(TO_WORKER, calls) :]


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.tolist()


def _report(error: BaseException) -> bytes:
    """Log it, without this file's frame, and return the call that tells the worker."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    sys.excepthook(type(error), error, error.__traceback__)
    return _call(FAIL, f"{type(error).__name__}: {error}".encode(errors="replace"))


def _serve(function: Callable[[Event], object]) -> None:
    loop = None
    while job := os.read(FROM_WORKER, JOB.size):
        event, failure = Event(JOB.unpack(job)), b""
        try:
            result = function(event)
            if isinstance(result, CoroutineType):
                # Importing it takes longer than starting the interpreter.
                loop = loop or importlib.import_module("asyncio").new_event_loop()
                result = loop.run_until_complete(result)
            if result is not None:
                event._give(result)
        except (Exception, SystemExit) as error:
            failure = _report(error)
        _send(event._calls + failure + FINISHED)


def _main() -> None:
    os.close(ARENA_FILE)
    for descriptor in (FROM_WORKER, TO_WORKER):
        os.set_inheritable(descriptor, False)
    # A child that kept this open would hide the interpreter's death from the worker.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, TO_WORKER, inheritable=False))
    sys.stdout = sys.stderr
    sys.path[0], sys.argv[:] = os.getcwd(), [HANDLER]
    module, _, name = HANDLER.partition(":")
    try:
        function: Any = reduce(getattr, name.split("."), importlib.import_module(module))
        if not callable(function):
            raise TypeError(f"`{name}` is no function")
    except Exception as error:
        return _send(_report(error))
    _send(FINISHED)
    return _serve(function)


if __name__ == "__main__":
    _main()
