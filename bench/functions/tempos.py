"""The function of tempos.h, as a program. The harness takes its right answers from here."""

import math
import sys


def answer(event: bytes) -> bytes:
    pattern, _, text = event.partition(b"\n")
    count = sum(text.startswith(pattern, at) for at in range(len(text)))
    total = sum(math.sqrt(i) if i % 2 else i * i for i in range(count))
    return b"%d %d" % (count, total)


if __name__ == "__main__":
    sys.stdout.buffer.write(answer(sys.stdin.buffer.read()))
