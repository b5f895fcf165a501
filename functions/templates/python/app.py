from typing import Any


def handle(event: Any) -> str:
    """Return bytes, text or a JSON value. `event.body` is a view of shared memory."""
    return str(event.body, "utf-8").upper()
