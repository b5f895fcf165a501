"""A mask of edges on stdin; JSON on stdout, with a box around each defect."""

import json
import os
import sys
from collections.abc import Iterator

EDGE = 255

# A speck of dust or a hot pixel leaves a ring of 8 edge pixels; a defect leaves more.
MIN_PIXELS = 20

Point = tuple[int, int]


def outlines(mask: bytearray, width: int, height: int) -> Iterator[list[Point]]:
    """Yields each group of edge pixels that touch, from the top down, and erases it."""
    start = 0
    while (start := mask.find(EDGE, start)) >= 0:
        mask[start] = 0
        outline = [(start % width, start // width)]
        # The list grows as it is walked: it is also the queue of pixels to look around.
        for x, y in outline:
            for row in range(max(y - 1, 0), min(y + 2, height)):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    if mask[row * width + column] == EDGE:
                        mask[row * width + column] = 0
                        outline.append((column, row))
        yield outline


def box(outline: list[Point]) -> dict[str, int]:
    xs = [x for x, _ in outline]
    ys = [y for _, y in outline]
    left, top = min(xs), min(ys)
    return {
        "x": left,
        "y": top,
        "width": max(xs) - left + 1,
        "height": max(ys) - top + 1,
    }


def main() -> None:
    width = int(os.environ.get("TACTUS_FRAME_WIDTH", "0"))
    height = int(os.environ.get("TACTUS_FRAME_HEIGHT", "0"))
    mask = bytearray(sys.stdin.buffer.read())
    if len(mask) != width * height:
        sys.exit("the body is not frame.width by frame.height bytes")

    found = outlines(mask, width, height)
    boxes = [box(outline) for outline in found if len(outline) >= MIN_PIXELS]
    print(json.dumps({"defects": len(boxes), "boxes": boxes}, separators=(",", ":")))
    with open(os.environ["TACTUS_SET"], "a", encoding="utf-8") as attributes:
        print("content-type=application/json", file=attributes)


if __name__ == "__main__":
    main()
