"""Small models, as the bytes that a session takes."""

import numpy as np
from onnx import TensorProto, numpy_helper

from onnx_helpers import parse

X = np.float32([[1, -2]])


def model(text):
    return parse(text).SerializeToString()


ADD = model("g (float[n,2] x) => (float[n,2] y) <float[2] w = {10, 20}> { y = Add(x, w) }")
TWO_OUTPUTS = model("g (float[n,2] x) => (float[n,2] y, float[n,2] z) { y = Neg(x)  z = Abs(x) }")
GATHER = model("g (int64[n] i) => (float[n] y) <float[2] w = {10, 20}> { y = Gather(w, i) }")

# One of ONNX Runtime's own operators, which no exporter writes and Kernelbay does not define.
UNKNOWN_NODE = "y = com.microsoft.Inverse(x)"
UNKNOWN = model(f"g (float[2,2] x) => (float[2,2] y) {{ {UNKNOWN_NODE} }}")
SQUARE = np.float32([[2, 0], [0, 4]])
INVERSE = [[0.5, 0], [0, 0.25]]


def with_external_weights(location="weights.bin"):
    """Adds 64 weights, which lie in another file after 8 bytes, to its input."""
    proto = parse("g (float[64] x) => (float[64] y) { y = Add(x, w) }")
    tensor = numpy_helper.from_array(np.zeros(64, np.float32), "w")
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": "8", "length": "256"}.items():
        tensor.external_data.add(key=key, value=value)
    proto.graph.initializer.append(tensor)
    return proto.SerializeToString()
