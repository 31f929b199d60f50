"""What `models.py` times: for each name, a model, its inputs and the peers that can run it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from engines import OPENVINO, OPTIMISED, ORT, Run
from harness import Once
from zoo import LIGHT

Feeds = dict[str, Any]


class Workload(NamedTuple):
    model: str
    """Its name in `zoo`."""
    feeds: Callable[[], Feeds] | None
    peers: tuple[str, ...] = (ORT, OPENVINO)
    driver: Callable[[Run], Callable[[], Any]] | None = None
    """For work that is more than one run on the feeds."""
    tolerance: float = 1e-4
    options: dict[str, Any] = {}  # noqa: RUF012
    """For Kernelbay's `Runtime`."""


def floats(name: str, *shape: int) -> Feeds:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def pictures(batch: int = 1, side: int = 224, name: str = "pixels") -> Feeds:
    return floats(name, batch, 3, side, side)


def tokens(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(length).integers(1000, 20_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes() -> Feeds:
    """A sentence of fifty phonemes, with the noise off."""
    sounds = [
        41, 59, 23, 35, 120, 74, 23, 3, 15, 88, 120, 14, 100, 26, 3, 19, 120,
        51, 122, 23, 31, 3, 17, 108, 120, 102, 25, 28, 31, 3, 121, 27, 100, 34,
        60, 3, 41, 59, 3, 24, 120, 18, 74, 38, 21, 3, 17, 120, 51, 66,
    ]  # fmt: skip
    start, end, padding = 1, 2, 0
    sequence = [start, padding]
    for sound in sounds:
        sequence += [sound, padding]
    ids = np.array([[*sequence, end]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


def mixed_sentences(run: Run) -> Once:
    """Lengths as in real text. One other length has been run, so the weights are packed."""
    lengths = np.clip(np.random.default_rng(0).lognormal(np.log(24), 0.6, 200).astype(int), 4, 127)
    batches = [tokens(1, length) for length in lengths]
    run(tokens(1, 128))
    return Once(lambda: [run(feeds)[0][0, 0] for feeds in batches])


def greedy_tokens(run: Run) -> Once:
    """64 tokens of SmolLM2 after a short prompt, with each length of the cache seen for the first time."""
    names = [f"past_key_values.{layer}.{part}" for part in ("key", "value") for layer in range(30)]

    def generate(count: int) -> list[int]:
        ids = np.array([[504, 3575, 282, 4649, 314]])
        chosen = []
        caches = [np.zeros((1, 3, 0, 64), np.float32)] * len(names)
        for length in range(ids.size, ids.size + count):
            mask = np.ones((1, length), np.int64)
            logits, *caches = run({"input_ids": ids, "attention_mask": mask, **dict(zip(names, caches))})
            ids = logits[:, -1:].argmax(-1)
            chosen.append(ids.item())
        return chosen

    generate(2)
    return Once(generate, 64)


_ALL = (ORT, OPTIMISED, OPENVINO)
_LIGHT_INPUTS = dict.fromkeys(("resnet50", "shufflenet", "zfnet512"), "gpu_0/data_0")
_GENERATION = Workload("smollm2", feeds=None, peers=(ORT,), driver=greedy_tokens, tolerance=0)
TABLES = {
    "transformers": {
        "MiniLM 1×16": Workload("minilm", partial(tokens, 1, 16), peers=_ALL),
        "MiniLM 1×128": Workload("minilm", partial(tokens, 1, 128), peers=_ALL),
        "MiniLM 8×128": Workload("minilm", partial(tokens, 8, 128), peers=_ALL),
        "MiniLM, 200 sentences": Workload("minilm", feeds=None, peers=_ALL, driver=mixed_sentences),
        "MiniLM optimised 1×128": Workload("minilm-optimised", partial(tokens, 1, 128), peers=(ORT,)),
        "ViT-B/16": Workload("vit", pictures, peers=_ALL),
    },
    "convolutional": {
        "ResNet-18": Workload("resnet18", pictures),
        "ResNet-50": Workload("resnet50", pictures),
        "ResNet-50, batch 8": Workload("resnet50", partial(pictures, 8)),
        "MobileNetV2": Workload("mobilenet_v2", pictures),
        "Piper, one sentence": Workload("piper", phonemes, peers=(ORT,), tolerance=1e-3),
    },
    "onnx's light networks": {
        f"light {name}": Workload(f"light_{name}", partial(pictures, name=_LIGHT_INPUTS.get(name, "data_0")))
        for name in LIGHT
    },
    "low precision and generation": {
        "MiniLM int8 1×128": Workload("minilm-int8", partial(tokens, 1, 128), tolerance=0.1),
        "MiniLM float16 1×128": Workload("minilm-float16", partial(tokens, 1, 128), tolerance=0.01),
        "ResNet-50 int8": Workload("resnet50-int8", pictures, tolerance=0.25),
        "SmolLM2, 64 tokens": _GENERATION,
        "SmolLM2, float16 weights": _GENERATION._replace(options={"weights": "float16"}),
        "LSTM, batch 1": Workload("lstm", partial(floats, "steps", 100, 1, 256), peers=(ORT,)),
        "LSTM, batch 16": Workload("lstm", partial(floats, "steps", 100, 16, 256), peers=(ORT,)),
    },
}
WORKLOADS = {name: workload for table in TABLES.values() for name, workload in table.items()}
