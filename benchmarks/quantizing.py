"""`model.quantize` against ONNX Runtime's own int8 files, and against precision "high", on two threads.

Each model is quantised on 32 real inputs, and its error is measured on 16 others. The pictures are random
parts of scikit-learn's two photographs, and the texts are 128 tokens of Python's own documentation.
"""

import os
import pickle
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from engines import OPENVINO, ORT, Run, load
from harness import OURS, THREADS, command_line, compare, print_heading, print_row, report, selected, serve
from zoo import fetch

FOLDER = "KERNELBAY_BENCHMARK_FOLDER"  # This variable tells each engine's process where the files are.
HIGH = 'kernelbay at "high"'
SAMPLES = 32
FRESH = 16

Feeds = dict[str, np.ndarray]


class Work(NamedTuple):
    model: str
    """Its name in `zoo`."""
    peers: tuple[str, ...]
    tolerance: float | None = None
    """None stands for the error of ONNX Runtime's int8 file."""
    is_quantised_here: bool = True


WORKS = {
    "MiniLM at ONNX Runtime's error": Work("minilm", (ORT, OPENVINO)),
    "ResNet-50 at ONNX Runtime's error": Work("resnet50", (ORT, OPENVINO)),
    "ResNet-50 QDQ as loaded": Work("resnet50", (ORT, OPENVINO), is_quantised_here=False),
    "MiniLM at 0.02": Work("minilm", (HIGH,), tolerance=0.02),
    "ViT-B/16 at 0.02": Work("vit", (HIGH,), tolerance=0.02),
}


def pictures(count: int) -> list[Feeds]:
    from PIL import Image
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    photographs = load_sample_images().images
    feeds = []
    for _ in range(count):
        photograph = photographs[random.integers(len(photographs))]
        height, width, _ = photograph.shape
        side = random.integers(160, height)
        top, left = random.integers(height - side + 1), random.integers(width - side + 1)
        part = Image.fromarray(photograph[top : top + side, left : left + side]).resize((224, 224))
        pixels = (np.asarray(part) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        feeds.append({"pixels": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return feeds


def texts(count: int) -> list[Feeds]:
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(fetch("minilm-tokenizer")))
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding(length=128)
    long_topics = sorted({text for text in topics.values() if len(text) > 800})
    feeds = []
    for text in long_topics[:count]:
        encoding = tokenizer.encode(text)
        ids = np.array([encoding.ids])
        mask = np.array([encoding.attention_mask])
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    return feeds


@cache
def inputs_of(model: str) -> list[Feeds]:
    return (texts if model == "minilm" else pictures)(SAMPLES + FRESH)


def peer_file(model: str) -> Path:
    """MiniLM's is published. ResNet-50's is made by `quantize_static`, from the same samples as ours."""
    if model == "minilm":
        return fetch("minilm-int8")
    path = Path(os.environ[FOLDER], f"{model}.onnx")
    if not path.exists():
        from onnxruntime import quantization

        samples = iter(inputs_of(model)[:SAMPLES])

        class Samples(quantization.CalibrationDataReader):
            def get_next(self) -> Feeds | None:
                return next(samples, None)

        quantization.quant_pre_process(fetch(model), path, skip_symbolic_shape=True)
        quantization.quantize_static(
            path, path, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    return path


def errors(run: Run, reference: Run, inputs: Sequence[Feeds]) -> np.ndarray:
    """The first output's relative error on each input."""
    pairs = [(run(feeds)[0], reference(feeds)[0]) for feeds in inputs]
    return np.array([np.linalg.norm(got - right) / np.linalg.norm(right) for got, right in pairs])


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _file(name: str, suffix: str) -> Path:
    return Path(os.environ[FOLDER], f"{list(WORKS).index(name)}.{suffix}")


def prepare(name: str) -> None:
    """Write what the engines' processes will load, and print a row on what quantising did."""
    from kernelbay import Runtime

    work = WORKS[name]
    inputs = inputs_of(work.model)
    np.savez(_file(name, "npz"), **inputs[-1])
    if not work.is_quantised_here:
        peer_file(work.model)
        return
    model = Runtime(threads=THREADS).load(fetch(work.model))

    def as_run(loaded: Any) -> Run:
        return lambda feeds: list(loaded.run(feeds).values())

    tolerance = work.tolerance
    if tolerance is None:
        tolerance = root_mean_square(
            errors(load(ORT, peer_file(work.model)), as_run(model), inputs[:SAMPLES])
        )
    start = time.perf_counter()
    small = model.quantize(inputs[:SAMPLES], tolerance=tolerance)
    seconds = time.perf_counter() - start
    _file(name, "pickle").write_bytes(pickle.dumps(small))
    fresh = errors(as_run(small), as_run(model), inputs[SAMPLES:])
    precisions = [step.precision for step in small.quantization.steps]
    mixture = ", ".join(str(precisions.count(precision)) for precision in ("int8", "high", "float32"))
    cells = (f"{error:.3f}" for error in (tolerance, root_mean_square(fresh), fresh.max()))
    print_row(name, *cells, mixture, f"{seconds:.0f}")


def build(engine: str, name: str) -> Callable[[], Any]:
    work = WORKS[name]
    feeds = dict(np.load(_file(name, "npz")))
    if engine == OURS and work.is_quantised_here:
        small = pickle.loads(_file(name, "pickle").read_bytes())
        return lambda: next(iter(small.run(feeds).values()))
    if engine == HIGH:
        run = load(OURS, fetch(work.model), precision="high")
    else:
        run = load(engine, peer_file(work.model), feeds)
    return lambda: run(feeds)[0]


def in_float32(name: str) -> np.ndarray:
    """What our result is held to. Without VNNI, the peers' int8 saturates, and is too far off for that."""
    feeds = dict(np.load(_file(name, "npz")))
    return load(ORT, fetch(WORKS[name].model))(feeds)[0]


def main() -> None:
    parser = command_line(__doc__, seconds=1.0)
    parser.add_argument("--folder", help="keep the quantised models here, and use those that it has")
    given = parser.parse_args()
    if given.serve:
        return serve(build, given)
    names = selected(WORKS, given)
    with tempfile.TemporaryDirectory() as temporary:
        os.environ[FOLDER] = given.folder or temporary
        print_heading("work", "tolerance", "typical error", "worst error", "int8, high, float32", "seconds")
        for name in names:
            if not (_file(name, "pickle").exists() and _file(name, "npz").exists()):
                prepare(name)
        peers = dict.fromkeys(peer for name in names for peer in WORKS[name].peers)
        engines = {peer: [name for name in names if peer in WORKS[name].peers] for peer in peers}
        times = {}
        if given.rounds:
            times = compare({OURS: names, **engines}, given, tolerance=0.5, expected=in_float32)
    report("Time of a run, ms", times)


if __name__ == "__main__":
    main()
