"""Streams in float32 against ONNX Runtime's plain runs, and the share of a token that goes to Python."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import engines
import numpy as np
from engines import ORT
from harness import OURS, THREADS, command_line, compare, print_heading, print_row, report, serve
from zoo import fetch

UNMERGED = "onnxruntime, two decoders"
TOKENS = 64
GPT2 = "distilgpt2"
WHISPER = "Whisper-tiny's decoder"
PROMPTS = {
    GPT2: [464, 3139, 286, 4881, 318, 6342, 11, 290, 262, 3139, 286, 4486, 318, 11307, 11, 290],
    WHISPER: [50258, 50259, 50359, 50363],
}
Step = Callable[[dict[str, Any], bool], Any]
"""Gives the logits for some feeds. The flag says whether they begin a new text."""


def on_stream(name: str) -> Step:
    from kernelbay import Runtime

    stream = Runtime(threads=THREADS).load(fetch(name)).stream()

    def step(feeds: dict[str, Any], is_first: bool) -> Any:
        if is_first:
            stream.reset()
        return stream.run(feeds)["logits"]

    return step


def gpt2_on_onnxruntime() -> Step:
    run = engines.load(ORT, fetch("distilgpt2"))
    names = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    caches = {}

    def step(feeds: dict[str, Any], is_first: bool) -> Any:
        if is_first:
            caches.update(dict.fromkeys(names, np.zeros((1, 12, 0, 64), np.float32)))
        logits, *presents = run(feeds | caches)
        caches.update(zip(names, presents))
        return logits

    return step


def whisper_on_onnxruntime(is_merged: bool) -> Step:
    """optimum writes one decoder with a branch for the first run, and also the two branches as models."""
    merged = fetch("whisper_tiny")
    first = engines.load(ORT, merged if is_merged else merged.with_name("decoder_model.onnx"))
    later = first if is_merged else engines.load(ORT, merged.with_name("decoder_with_past_model.onnx"))
    parts = ("decoder.key", "decoder.value", "encoder.key", "encoder.value")
    names = [f"past_key_values.{layer}.{part}" for layer in range(4) for part in parts]
    own_names = [name for name in names if "decoder" in name]
    caches = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32))

    def step(feeds: dict[str, Any], is_first: bool) -> Any:
        if is_merged:
            feeds = feeds | caches | {"use_cache_branch": np.array([not is_first])}
        elif not is_first:
            feeds = {"input_ids": feeds["input_ids"]} | caches
        logits, *presents = (first if is_first else later)(feeds)
        for name, present in zip(names if is_first or is_merged else own_names, presents):
            if is_first or "decoder" in name:
                caches[name] = present
        return logits

    return step


def build(engine: str, work: str) -> Callable[[], Any]:
    """The work gives the prompt and `TOKENS` greedy tokens, so the engines must choose the same ones."""
    if work == GPT2:
        step = on_stream("distilgpt2") if engine == OURS else gpt2_on_onnxruntime()
    else:
        step = on_stream("whisper_tiny") if engine == OURS else whisper_on_onnxruntime(engine == ORT)
        encode = engines.load(
            engine if engine == OURS else ORT, fetch("whisper_tiny").with_name("encoder_model.onnx")
        )
        (heard,) = encode(
            {"input_features": np.random.default_rng(0).normal(0, 0.3, (1, 80, 3000)).astype("f4")}
        )

    def feeds_for(ids: list[int], end: int) -> dict[str, Any]:
        feeds = {"input_ids": np.array([ids])}
        if work == WHISPER:
            return feeds | {"encoder_hidden_states": heard}
        positions = np.arange(end - len(ids), end)[None]
        return feeds | {"attention_mask": np.ones((1, end), np.int64), "position_ids": positions}

    def generate() -> list[int]:
        text = list(PROMPTS[work])
        new = text
        for number in range(TOKENS):
            new = [int(step(feeds_for(new, len(text)), number == 0)[0, -1].argmax())]
            text = text + new
        return text

    return generate


def report_python_share() -> None:
    """All of `stream.run` that lies outside the replay of its tape, over 100 tokens of SmolLM2 in int4."""
    from kernelbay import Runtime
    from kernelbay.execution.patching import PatchableSegment

    native = []

    def with_timed_replay(segment: Any, *arguments: Any) -> None:
        set_up(segment, *arguments)
        replay = segment.replay

        def timed_replay(*buffers: Any) -> int:
            start = time.perf_counter()
            failed = replay(*buffers)
            native.append(time.perf_counter() - start)
            return failed

        segment.replay = timed_replay

    set_up = PatchableSegment.__init__
    PatchableSegment.__init__ = with_timed_replay
    model = Runtime(threads=THREADS).load(fetch("smollm2-int4"))
    print()
    print_heading("SmolLM2 in int4, the median token", "ms", "in Python, ms", "share")
    for title in ("a model's first stream", "its second"):
        stream = model.stream()
        whole, in_python = [], []
        for tokens in (16, *[1] * 100):
            mask = np.ones((1, stream.position + tokens), np.int64)
            feeds = {"input_ids": np.full((1, tokens), 504), "attention_mask": mask}
            native.clear()
            start = time.perf_counter()
            results = stream.run(feeds)
            whole.append(time.perf_counter() - start)
            in_python.append(whole[-1] - sum(native))
            del results
        token, python = statistics.median(whole), statistics.median(in_python)
        print_row(title, f"{token * 1e3:.2f}", f"{python * 1e3:.3f}", f"{python / token:.1%}")


def main() -> None:
    given = command_line(__doc__).parse_args()
    if given.serve:
        serve(build, given)
        return
    times = compare({OURS: [GPT2, WHISPER], ORT: [GPT2, WHISPER], UNMERGED: [WHISPER]}, given, tolerance=0)
    report(f"a prompt and {TOKENS} tokens, ms", times)
    if not given.only or "Python" in given.only:
        report_python_share()


if __name__ == "__main__":
    main()
