"""`precision="high"` against Kernelbay's own float32, and against OpenVINO as it comes: time, error and size.

The inputs are real text, a photograph and speech. The weights are trained ones, apart from the detector's.
"""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import OPENVINO_AS_IT_COMES, ORT, load
from harness import OURS, THREADS, Times, command_line, compare, print_heading, print_row, selected, serve
from workloads import Feeds, Workload, phonemes
from zoo import fetch

FLOAT32 = "kernelbay, float32"
_TOLERANCE = 0.05
"""Of the largest value. The detector's random weights make a few of its boxes very sensitive."""


def text(batch: int, length: int) -> Feeds:
    """Consecutive passages of the Apache licence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(fetch("minilm-tokenizer")))
    tokenizer.no_truncation()
    start, *words, end = tokenizer.encode((Path(__file__).parents[1] / "LICENSE").read_text("utf-8")).ids
    passages = np.reshape(words[: batch * (length - 2)], (batch, -1))
    ids = np.array([[start, *passage, end] for passage in passages])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def photograph(side: int, mean: Any, deviation: Any) -> Feeds:
    """One of the two that come with scikit-learn."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    pixels = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize((side, side))) / 255
    return {
        "pixels": np.ascontiguousarray(((pixels - mean) / deviation).transpose(2, 0, 1)[None], np.float32)
    }


def speech() -> Feeds:
    """Two seconds of a sentence that Piper speaks, at 16 kHz."""
    sound = load(ORT, fetch("piper"))(phonemes())[0].ravel()
    samples = np.interp(np.arange(32_000) * 22_050 / 16_000, np.arange(sound.size), sound)
    return {"sound": ((samples - samples.mean()) / samples.std())[None].astype(np.float32)}


WORKLOADS = {
    "MiniLM 1×128": Workload("minilm", partial(text, 1, 128)),
    "MiniLM 8×128": Workload("minilm", partial(text, 8, 128)),
    "ViT-B/16": Workload("vit", partial(photograph, 224, mean=0.5, deviation=0.5)),
    "ResNet-50": Workload(
        "resnet50", partial(photograph, 224, mean=[0.485, 0.456, 0.406], deviation=[0.229, 0.224, 0.225])
    ),
    "wav2vec2, 2 s": Workload("wav2vec2-trained", speech),
    "YOLOv8n-like 640×640": Workload("yolo", partial(photograph, 640, mean=0.5, deviation=0.25)),
}


def build(engine: str, work: str) -> Callable[[], Any]:
    workload = WORKLOADS[work]
    path, feeds = fetch(workload.model), workload.feeds()
    if engine == OURS:
        run = load(OURS, path, precision="high")
    else:
        run = load(OURS if engine == FLOAT32 else engine, path, feeds)
    return lambda: run(feeds)[0]


def print_times(times: Times) -> None:
    others = (FLOAT32, OPENVINO_AS_IT_COMES)
    print_heading("ms", "high", "float32", "OpenVINO as it comes", "over float32", "over OpenVINO")
    ratios = {
        work: [by_engine[OURS] / by_engine[other] for other in others] for work, by_engine in times.items()
    }
    for work, by_engine in times.items():
        milliseconds = [f"{by_engine[engine] * 1e3:.4g}" for engine in (OURS, *others)]
        print_row(work, *milliseconds, *(f"{ratio:.2f}" for ratio in ratios[work]))
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios.values())]
    print_row("geometric mean", "", "", "", *means)


def result_and_packed_bytes(work: str, feeds: Feeds, precision: str) -> tuple[Any, int]:
    from kernelbay import Runtime

    def bytes_in(packed: object) -> int:
        return sum(map(bytes_in, packed)) if isinstance(packed, tuple) else getattr(packed, "nbytes", 0)

    model = Runtime(threads=THREADS, precision=precision).load(fetch(WORKLOADS[work].model))
    result, *_ = model.run(feeds).values()
    return result, sum(bytes_in(pack.prepared) for pack in model._resources.planning.packs.in_use())


def print_errors_and_sizes(works: list[str]) -> None:
    """The errors are Euclidean, and relative to the result in float32."""
    print_heading("", "error", "OpenVINO's error", "packed MB", "in float32", "ratio")
    for work in works:
        feeds = WORKLOADS[work].feeds()
        exact, float32_bytes = result_and_packed_bytes(work, feeds, "highest")
        ours, high_bytes = result_and_packed_bytes(work, feeds, "high")
        theirs = load(OPENVINO_AS_IT_COMES, fetch(WORKLOADS[work].model), feeds)(feeds)[0]
        errors = [
            f"{np.linalg.norm(result - exact) / np.linalg.norm(exact):.1e}" for result in (ours, theirs)
        ]
        sizes = [f"{size / 1e6:.1f}" for size in (high_bytes, float32_bytes)]
        print_row(work, *errors, *sizes, f"{high_bytes / float32_bytes:.2f}")


def main() -> None:
    parser = command_line(__doc__, seconds=1.0)
    parser.add_argument("--errors", action="store_true", help="print the errors and sizes, and time nothing")
    given = parser.parse_args()
    if given.serve:
        return serve(build, given)
    works = selected(WORKLOADS, given)
    if not works:
        parser.error(f"no model's name contains any of {given.only}; the names are {list(WORKLOADS)}")
    if given.errors:
        return print_errors_and_sizes(works)
    times: Times = {}
    for work in works:
        times |= compare(
            {engine: [work] for engine in (OURS, FLOAT32, OPENVINO_AS_IT_COMES)}, given, _TOLERANCE
        )
    print_times(times)


if __name__ == "__main__":
    main()
