"""ResNet-50 in the QOperator form of `quantize_static` against its QDQ form, on one image and two threads.

The weights are random, since the time does not depend on them. It needs only onnx and onnxruntime.
"""

import os
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import load
from harness import OURS, compare, options, report, serve
from onnx import helper, numpy_helper

FORMS = ("QDQ", "QOperator")
FOLDER = "KERNELBAY_BENCHMARK_FOLDER"  # This variable tells each engine's process where the files are.
STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # Each has a width and a number of blocks.


def feeds() -> dict[str, np.ndarray]:
    return {"pixels": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def resnet50() -> onnx.ModelProto:
    """Build the network with its batch norms folded into the convolutions, as an exporter leaves it."""
    random, serials = np.random.default_rng(0), count()
    nodes, weights = [], []

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}{next(serials)}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(*shape: int) -> str:
        values = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:] or 100)))
        weights.append(numpy_helper.from_array(values, f"weight{next(serials)}"))
        return weights[-1].name

    def conv(x: str, channels: int, filters: int, size: int, stride: int = 1) -> str:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return node("Conv", x, weight(filters, channels, size, size), weight(filters), **window)

    x = node("Relu", conv("pixels", 3, 64, size=7, stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    channels = 64
    for width, blocks in STAGES:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = node("Relu", conv(x, channels, width, size=1))
            y = node("Relu", conv(y, width, width, size=3, stride=stride))
            y = conv(y, width, 4 * width, size=1)
            shortcut = conv(x, channels, 4 * width, size=1, stride=stride) if block == 0 else x
            x = node("Relu", node("Add", y, shortcut))
            channels = 4 * width
    features = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", features, weight(1000, channels), weight(1000), transB=1)
    inputs = [helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, [1, 3, 224, 224])]
    outputs = [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, [1, 1000])]
    graph = helper.make_graph(nodes, "resnet50", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def write_forms(folder: Path) -> None:
    from onnxruntime import quantization

    class OnePicture(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.pictures = iter([feeds()])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.pictures, None)

    onnx.save(resnet50(), folder / "float.onnx")
    for form in FORMS:
        quantization.quantize_static(
            folder / "float.onnx",
            folder / f"{form}.onnx",
            OnePicture(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )


def build(engine: str, form: str) -> Callable[[], Any]:
    given = feeds()
    run = load(engine, Path(os.environ[FOLDER], f"{form}.onnx"), given)
    return lambda: run(given)[0]


def main() -> None:
    given = options(__doc__, seconds=1.0)
    if given.serve:
        return serve(build, given)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[FOLDER] = folder
        write_forms(Path(folder))
        times = compare({OURS: FORMS, "onnxruntime": FORMS}, given, tolerance=0.1)
    report("ResNet-50 in int8, ms", times)
    if len(times) == len(FORMS):
        print(f"\nQOperator over QDQ: {times['QOperator'][OURS] / times['QDQ'][OURS]:.2f}")


if __name__ == "__main__":
    main()
