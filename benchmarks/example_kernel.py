"""The kernel of examples/simd_backend, which uses only the public toolkit, against ONNX Runtime's."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import onnx.parser
from engines import ORT, load
from harness import OURS, compare, options, report, serve
from workloads import floats

EXAMPLE = Path(__file__).parents[1] / "examples" / "simd_backend"
MODEL = '<ir_version: 10, opset_import: ["": 21]> g (float[count, n, n] x) => (float[count] y) { y = Det(x) }'
SHAPES = {f"Det {count:,}×{n}×{n}": (count, n, n) for count in (100, 100_000) for n in (2, 3, 4)}


def build(engine: str, work: str) -> Callable[[], Any]:
    settings = {}
    if engine == OURS:
        sys.path.append(str(EXAMPLE))  # It need not be installed.
        settings = {"plugins": {"smalldet": import_module("simd_backend")}}
    run = load(engine, onnx.parser.parse_model(MODEL).SerializeToString(), **settings)
    feeds = floats("x", *SHAPES[work])
    return lambda: run(feeds)[0]


def main() -> None:
    given = options(__doc__)
    if given.serve:
        serve(build, given)
        return
    report("Call, ms", compare({OURS: list(SHAPES), ORT: list(SHAPES)}, given))


if __name__ == "__main__":
    main()
