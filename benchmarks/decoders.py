"""SmolLM2-135M-Instruct in int4, from ONNX Runtime's model builder: speed, bandwidth and perplexity."""

import json
import statistics
import time
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Protocol

import engines
import numpy as np
from engines import ORT
from harness import OURS, THREADS, Once, command_line, compare, print_heading, print_row, report, serve
from llama_cpp_peer import LlamaCpp
from zoo import fetch

GENAI = "onnxruntime-genai"
LLAMA_CPP = "llama.cpp"
TIMED_TOKENS = 64
PROMPT = "a prompt of 512 tokens"
PAGE_TOKENS = 512
STREAMED = {"a token after 16": 16, "a token after 2,048": 2048}
PLAIN = {f"{name}, plain runs": length for name, length in STREAMED.items()}
# Rounding the activations makes two right runs drift apart. Perplexity is the finer check.
TOLERANCE = 0.15


class Decoder(Protocol):
    def append(self, ids: Any) -> Any:
        """Run these tokens, and give the logits of at least the last one, as [tokens, vocabulary]."""

    def reset(self) -> None: ...


def model_path() -> Path:
    return fetch("smollm2-int4")


@cache
def sizes() -> dict[str, Any]:
    return json.loads(model_path().with_name("genai_config.json").read_text())["model"]["decoder"]


class Streamed:
    def __init__(self) -> None:
        from kernelbay import Runtime

        self._stream = Runtime(threads=THREADS).load(model_path()).stream()
        self.reset = self._stream.reset

    def append(self, ids: Any) -> Any:
        mask = np.ones((1, self._stream.position + len(ids)), np.int64)
        return self._stream.run({"input_ids": ids[None], "attention_mask": mask})["logits"][0]


class PlainRuns:
    """The caller hands each run's caches to the next."""

    def __init__(self, engine: str) -> None:
        self._run = engines.load(engine, model_path())
        layers = range(sizes()["num_hidden_layers"])
        self._names = [f"past_key_values.{layer}.{part}" for part in ("key", "value") for layer in layers]
        self.reset()

    def reset(self) -> None:
        empty = np.zeros((1, sizes()["num_key_value_heads"], 0, sizes()["head_size"]), np.float32)
        self._caches = [empty] * len(self._names)

    def append(self, ids: Any) -> Any:
        mask = np.ones((1, self._caches[0].shape[2] + len(ids)), np.int64)
        feeds = {"input_ids": ids[None], "attention_mask": mask, **dict(zip(self._names, self._caches))}
        logits, *self._caches = self._run(feeds)
        return logits[0]


class GenAI:
    """Its caches are made once, for `capacity` tokens, and grow in place."""

    def __init__(self, capacity: int) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(model_path().parent))
        threads = {"session_options": {"intra_op_num_threads": THREADS}}
        config.overlay(json.dumps({"model": {"decoder": threads}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=capacity)
        self._generator = genai.Generator(self._model, parameters)

    def reset(self) -> None:
        self._generator.rewind_to(0)

    def append(self, ids: Any) -> Any:
        self._generator.append_tokens(ids.astype(np.int32))
        return self._generator.get_logits()[0]


def text_tokens(count: int) -> Any:
    """The beginning of some chapters of Python's language reference."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(model_path().with_name("tokenizer.json")))
    ids = tokenizer.encode(topics["execmodel"] + topics["objects"]).ids
    assert len(ids) >= count
    return np.array(ids[:count])


def build(engine: str, work: str) -> Callable[[], Any]:
    """Every engine is fed the same text, so all do the same work whatever tokens they would choose."""
    length = PAGE_TOKENS if work == PROMPT else (STREAMED | PLAIN)[work]
    warm_up = 4
    ids = text_tokens(length + TIMED_TOKENS)
    decoder: Decoder
    if engine == GENAI:
        decoder = GenAI(capacity=len(ids) + 1)
    elif engine == LLAMA_CPP:
        decoder = LlamaCpp(fetch("smollm2-gguf"), capacity=len(ids) + 1)
    elif engine == OURS and work not in PLAIN:
        decoder = Streamed()
    else:
        decoder = PlainRuns(engine)

    def read_prompt() -> Any:
        decoder.reset()
        return decoder.append(ids[:length])[-1].copy()

    def generate(first: int, end: int) -> Any:
        for position in range(first, end):
            logits = decoder.append(ids[position : position + 1])[-1]
            logits.argmax()
        return logits

    if work == PROMPT:
        return read_prompt
    decoder.append(ids[: length - warm_up])
    generate(length - warm_up, length)
    return Once(generate, length, length + TIMED_TOKENS)


def bytes_read(length: int) -> int:
    """What the average timed token must read: the packed weights, and the caches in float32.

    Scales count two bytes each, as they are packed, though the file has four.
    """
    import onnx

    weights = 0
    for node in onnx.load(model_path(), load_external_data=False).graph.node:
        if node.op_type == "MatMulNBits":
            given = {attribute.name: attribute.i for attribute in node.attribute}
            count = given["K"] * given["N"]
            weights += count * given["bits"] // 8 + 2 * count // given["block_size"]
    row = 4 * 2 * sizes()["num_hidden_layers"] * sizes()["num_key_value_heads"] * sizes()["head_size"]
    return weights + row * (length + TIMED_TOKENS // 2)


def report_bandwidth() -> None:
    """Tokens take turns with a loop that only reads as many bytes, so both meet the same load on memory."""
    from bandwidth import reader

    print()
    print_heading("bandwidth", "MB a token", "kernelbay, GB/s", "reading alone, GB/s", "share")
    decoder = Streamed()
    for work, length in STREAMED.items():
        size = bytes_read(length)
        read = reader(size)
        ids = text_tokens(length + TIMED_TOKENS)
        decoder.reset()
        decoder.append(ids[:length])
        token_seconds, read_seconds = [], []
        for position in range(length, len(ids)):
            start = time.perf_counter()
            decoder.append(ids[position : position + 1])
            middle = time.perf_counter()
            read()
            token_seconds.append(middle - start)
            read_seconds.append(time.perf_counter() - middle)
        ours, limit = size / statistics.median(token_seconds), size / statistics.median(read_seconds)
        print_row(work, f"{size / 1e6:.0f}", f"{ours / 1e9:.1f}", f"{limit / 1e9:.1f}", f"{ours / limit:.0%}")


def perplexity(decoder: Decoder, tokens_at_once: int) -> float:
    ids = text_tokens(PAGE_TOKENS + 1)
    starts = range(0, PAGE_TOKENS, tokens_at_once)
    logits = np.concatenate([decoder.append(ids[start : start + tokens_at_once]) for start in starts])
    logits -= logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(PAGE_TOKENS), ids[1:]]
    return float(np.exp(losses.mean(dtype=np.float64)))


def report_perplexity() -> None:
    theirs = perplexity(PlainRuns(ORT), PAGE_TOKENS)
    print()
    print_heading(f"perplexity of {PAGE_TOKENS} tokens", OURS, ORT, "ratio")
    for name, tokens_at_once in (("as one prompt", PAGE_TOKENS), ("a token at a time", 1)):
        ours = perplexity(Streamed(), tokens_at_once)
        print_row(name, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.4f}")
        assert abs(ours / theirs - 1) <= 0.01, "the perplexity is not within 1% of ONNX Runtime's"


def main() -> None:
    given = command_line(__doc__).parse_args()
    if given.serve:
        serve(build, given)
        return
    model_path()
    streamed = [*STREAMED, PROMPT]
    works = {OURS: [*streamed, *PLAIN], ORT: [*streamed, *PLAIN], GENAI: streamed}
    if find_spec("llama_cpp"):
        works[LLAMA_CPP] = streamed
    times = compare(works, given, TOLERANCE)
    for work in times.keys() - {PROMPT}:
        times[work] = {engine: seconds / TIMED_TOKENS for engine, seconds in times[work].items()}
    report("milliseconds", times)
    if not given.only or "bandwidth" in given.only:
        report_bandwidth()
    if not given.only or "perplexity" in given.only:
        report_perplexity()


if __name__ == "__main__":
    main()
