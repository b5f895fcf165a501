"""Writes clean.png and flawed.png: a simulated brass plate, unevenly lit, with sensor noise."""

import math
import random
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

WIDTH, HEIGHT = 160, 120
BRASS = (1.0, 0.85, 0.5)


def dust(x: int, y: int) -> bool:
    return (x, y) == (140, 15)


def flaws(x: int, y: int) -> bool:
    """Two pits and a scratch, beside the speck of dust that must not count."""
    pits = math.dist((x, y), (40, 30)) <= 6 or math.dist((x, y), (120, 55)) <= 3
    scratch = 30 <= x < 90 and 0 <= y - (70 + x // 3) < 2
    return pits or scratch or dust(x, y)


def chunk(kind: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(kind + data)
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)


def photograph(name: str, is_dark: Callable[[int, int], bool]) -> None:
    noise = random.Random(1)
    rows = bytearray()
    for y in range(HEIGHT):
        rows.append(0)  # Each row starts with its filter: none.
        for x in range(WIDTH):
            light = (50 if is_dark(x, y) else 170 + x // 4) + noise.randint(-4, 4)
            rows.extend(round(light * share) for share in BRASS)

    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)  # 8-bit RGB
    Path(__file__).with_name(name).write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows, 9))
        + chunk(b"IEND", b"")
    )


if __name__ == "__main__":
    photograph("clean.png", dust)
    photograph("flawed.png", flaws)
