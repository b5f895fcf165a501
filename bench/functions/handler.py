"""Adds 1 to byte 0, in place."""

from typing import Any


def handle(event: Any) -> None:
    if body := event.edit():
        body[0] = (body[0] + 1) % 256
