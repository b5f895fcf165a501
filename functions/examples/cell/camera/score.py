"""Scores a grey frame, in binary PGM, for scratches. The model is loaded once in each worker."""

import re
from typing import Any

import numpy as np
import onnxruntime

HEADER = re.compile(rb"P5(?:\s|#.*\n)+(\d+)\s+(\d+)\s+255\s")
LIMIT = 0.2

options = onnxruntime.SessionOptions()
# The node adds workers as it needs them.
options.intra_op_num_threads = 1
model = onnxruntime.InferenceSession("model.onnx", options)


def handle(event: Any) -> dict[str, object] | None:
    header = HEADER.match(event.body)
    if not header:
        event.fail("a frame is a binary PGM with 8 bits")
        return None
    width, height = map(int, header.groups())
    # No copy: this is the memory that the frame arrived in.
    frame = np.frombuffer(event.body, np.uint8, width * height, header.end())
    (score,) = model.run(None, {"frame": frame.reshape(1, 1, height, width)})
    return {"score": round(float(score), 2), "scratched": bool(score > LIMIT)}
