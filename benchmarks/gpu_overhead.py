"""The Python in a call of the CUDA backend. The mock GPU skips its work, so this needs no GPU."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from harness import median_seconds, print_heading, print_row

from kernelbay import Runtime

TESTS = Path(__file__).parents[1] / "tests"
MODEL = """
<ir_version: 10, opset_import: ["": 21]>
g (float[rows, 2] x) => (float[rows, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    product = MatMul(x, w)
    scores = Softmax(product)
    y = Add(scores, x)
}
"""


def measure(mock_gpu: Any) -> None:
    mock_gpu.install()
    runtime = Runtime(device="cuda")
    model = runtime.load(onnx.parser.parse_model(MODEL))
    on_host = np.ones((4, 2), np.float32)
    on_gpu = runtime.dispatcher.context("cuda").device.upload(on_host)
    works = {
        "A repeated Add, on the GPU's tensors": partial(runtime.run, "Add", [on_gpu, on_gpu]),
        "A repeated Add, from the host and back": partial(runtime.run, "Add", [on_host, on_host]),
        "A replayed model, on the GPU's tensors": partial(model.run, {"x": on_gpu}),
        "A replayed model, from the host and back": partial(model.run, {"x": on_host}),
    }
    for work in works.values():
        work()  # The first call compiles.
    mock_gpu.variable("skips_work").value = 1
    print_heading("Call", "µs")
    for name, work in works.items():
        print_row(name, f"{median_seconds(work, 1.0) * 1e6:.1f}")


def main() -> None:
    sys.path.append(str(TESTS))
    mock_gpu = import_module("mock_gpu")
    if mock_gpu.is_selected():
        measure(mock_gpu)
        return
    # A process reads the path of its libraries when it starts, so another one must do the measuring.
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | mock_gpu.build(Path(folder)) | {"KERNELBAY_CACHE_DIR": folder}
        subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    main()
