"""The time from a process's start to its first result, against ONNX Runtime's on the same file."""

import statistics
import tempfile
import time
from typing import NamedTuple

from harness import THREADS, options, print_heading, print_row, run_python, selected
from zoo import fetch

TOKENS = 'dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), np.ones((1, 128), np.int64))'
PICTURE = '{"pixels": np.ones((1, 3, 224, 224), np.float32)}'
OUR_MODEL = """
import kernelbay
model = kernelbay.Runtime(threads={threads}).load({path!r})
model.run({feeds})
"""
THEIR_MODEL = """
import onnxruntime
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession({path!r}, settings, providers=["CPUExecutionProvider"])
session.run(None, {feeds})
"""
OUR_OPERATOR = """
import kernelbay
x = np.ones((64, 64), np.float32)
kernelbay.Runtime(threads={threads}).run({operator!r}, [x, x])
"""


class Model(NamedTuple):
    name_in_zoo: str
    feeds: str
    """As Python source."""


MODELS = {
    "MiniLM": Model("minilm", TOKENS),
    "ResNet-50": Model("resnet50", PICTURE),
    "ViT-B/16": Model("vit", PICTURE),
}
OPERATORS = ("Add", "MatMul")


def seconds_to_result(program: str, cache: str) -> float:
    """How long a new process takes to reach the end of the program. Its exit does not count."""
    whole = f"import time, numpy as np\n{program}\nprint(time.time())"
    start = time.time()
    # An installed package has its bytecode, so a checkout must be allowed to write its own.
    # A warning may say that a backend was skipped, which would make the time meaningless.
    end = run_python(
        "-W", "error::UserWarning", "-c", whole, KERNELBAY_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE=""
    )
    return float(end) - start


def median_starts(ours: str, theirs: str, rounds: int) -> tuple[float, float, float]:
    """The seconds with an empty cache, those with a warm one, and the other program's. They take turns."""
    empty, warm, other = [], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            empty.append(seconds_to_result(ours, cache))
            warm.append(seconds_to_result(ours, cache))
            other.append(seconds_to_result(theirs, cache))
    return statistics.median(empty), statistics.median(warm), statistics.median(other)


def print_starts(name: str, ours: str, theirs: str, rounds: int) -> None:
    empty, warm, other = median_starts(ours, theirs, rounds)
    cells = [f"{seconds * 1e3:.0f}" for seconds in (empty, warm, other)]
    print_row(name, *cells, f"{empty / other:.2f}", f"{warm / other:.2f}")


def main() -> None:
    given = options(__doc__)
    print_heading("model, ms", "empty cache", "warm cache", "ONNX Runtime", "empty ratio", "warm ratio")
    for name in selected(MODELS, given):
        model = MODELS[name]
        fields = {"threads": THREADS, "path": str(fetch(model.name_in_zoo)), "feeds": model.feeds}
        print_starts(name, OUR_MODEL.format(**fields), THEIR_MODEL.format(**fields), given.rounds)
    print()
    print_heading("operator, ms", "empty cache", "warm cache", "import numpy", "empty ratio", "warm ratio")
    for name in selected(OPERATORS, given):
        print_starts(name, OUR_OPERATOR.format(threads=THREADS, operator=name), "", given.rounds)


if __name__ == "__main__":
    main()
