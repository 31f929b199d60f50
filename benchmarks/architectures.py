"""Models of many kinds against ONNX Runtime and OpenVINO, with two threads and default settings, untuned.

A user has one model, so the worst row is the one that counts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from engines import ORT, load
from harness import (
    OURS,
    THREADS,
    Times,
    command_line,
    compare,
    print_heading,
    print_row,
    report,
    selected,
    serve,
)
from workloads import WORKLOADS, Feeds, Workload, floats, pictures, tokens
from zoo import fetch

_QUICK_SECONDS = 0.5


def text(batch: int, length: int) -> Feeds:
    feeds = tokens(batch, length)
    del feeds["token_type_ids"]
    return feeds


def graph() -> Feeds:
    edges = np.random.default_rng(0).integers(20_000, size=(2, 200_000))
    return {**floats("features", 20_000, 64), "edges": edges}


def spoken_word() -> Feeds:
    """The phonemes of "hello", in a made-up voice that gives sound of an ordinary loudness."""
    return {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.random.default_rng(2).standard_normal((1, 256), np.float32) / 5,
        "speed": np.array([1.5], np.float32),
    }


def sound_chunk() -> Feeds:
    """512 new samples after 64 old ones."""
    return {**floats("input", 1, 576), "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16_000)}


ARCHITECTURES = {
    "DeBERTa-v3 2×128": Workload("deberta", partial(text, 2, 128)),
    "RT-DETR 320×320": Workload("rt_detr", partial(pictures, side=320), tolerance=1e-3),
    "message passing": Workload("message_passing", graph),
    "Swin-T": Workload("swin", pictures),
    "flan-t5-small encoder 2×128": Workload("t5_encoder", partial(text, 2, 128)),
    "SegFormer-B0 512×512": Workload("segformer", partial(pictures, side=512)),
    "EfficientNet-B0": Workload("efficientnet", pictures, tolerance=1e-3),
    "YOLOv8n-like 640×640": Workload("yolo", partial(pictures, side=640), tolerance=1e-3),
    "wav2vec2, 2 s": Workload("wav2vec2", partial(floats, "sound", 1, 32_000)),
    "Llama prompt 1×256": Workload("llama", partial(text, 1, 256)),
    "Kokoro, one word": Workload("kokoro", spoken_word, peers=(ORT,)),
    "ResNet-50": WORKLOADS["ResNet-50"],
    "MobileNetV2": WORKLOADS["MobileNetV2"],
    "perceptron, one row": Workload("perceptron", partial(floats, "row", 1, 32)),
    "Silero VAD, one chunk": Workload("silero_vad", sound_chunk, peers=(ORT,)),
    "3-D U-Net": Workload("unet3d", partial(floats, "volume", 1, 1, 32, 48, 48)),
    "HiFi-GAN vocoder": Workload("vocoder", partial(floats, "spectrogram", 1, 128, 80)),
}


def build(engine: str, work: str) -> Callable[[], Any]:
    workload = ARCHITECTURES[work]
    feeds = workload.feeds()
    run = load(engine, fetch(workload.model), feeds)
    return lambda: run(feeds)[0]


def print_profile(work: str, *, by_step: bool) -> None:
    from kernelbay import Runtime

    workload = ARCHITECTURES[work]
    model = Runtime(threads=THREADS).load(fetch(workload.model))
    profile = model.profile(workload.feeds(), repeats=5)
    print()
    if by_step:
        print(profile)
        return
    print_heading(work, "backends", "steps", "ms", "share")
    for row in profile.by_operator:
        backends = sorted({step.kernel.split("/")[0] for step in profile.steps if step.op == row.op})
        print_row(row.op, ", ".join(backends), row.steps, f"{row.seconds * 1e3:.3f}", f"{row.share:.1%}")


def main() -> None:
    parser = command_line(__doc__, seconds=1.0)
    parser.add_argument("--quick", action="store_true", help="one short round, while you work on a model")
    parser.add_argument("--profile", action="store_true", help="only print Kernelbay's time by operator")
    parser.add_argument("--steps", action="store_true", help="only print Kernelbay's time by step")
    given = parser.parse_args()
    if given.serve:
        return serve(build, given)
    works = selected(ARCHITECTURES, given)
    if not works:
        parser.error(f"no model's name contains any of {given.only}; the names are {list(ARCHITECTURES)}")
    if given.profile or given.steps:
        for work in works:
            print_profile(work, by_step=given.steps)
        return
    if given.quick:
        given.rounds = 1
        given.seconds = _QUICK_SECONDS
    times: Times = {}
    for work in works:
        workload = ARCHITECTURES[work]
        times |= compare({engine: [work] for engine in (OURS, *workload.peers)}, given, workload.tolerance)
    report("architectures, ms", times)


if __name__ == "__main__":
    main()
