"""Writes the model and the two frames. It needs numpy and onnx.

The model is made by hand and not trained: a Laplacian filter, and its strongest response.
"""

from pathlib import Path

import numpy as np
import onnx

HERE = Path(__file__).parent
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
scratches (uint8[1, 1, H, W] frame) => (float score)
<float[1, 1, 3, 3] laplacian = {0, 1, 0, 1, -4, 1, 0, 1, 0}, float full = {1020}>
{
    grey = Cast<to = 1>(frame)
    edges = Conv(grey, laplacian)
    strength = Abs(edges)
    peak = ReduceMax<keepdims = 0>(strength)
    score = Div(peak, full)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), HERE / "model.onnx")
frame = np.add.outer(np.arange(48), np.arange(64)).astype(np.uint8) + 120
(HERE / "clean.pgm").write_bytes(b"P5 64 48 255\n" + frame.tobytes())
frame[np.arange(10, 30), np.arange(20, 40)] = 20
(HERE / "scratched.pgm").write_bytes(b"P5 64 48 255\n" + frame.tobytes())
