"""Stream an answer from SmolLM2-135M-Instruct, from the Hugging Face hub (a 270 MB download).

    python examples/generate_text.py "What is the capital of France?"

The hub has no ONNX file of it, so the first run exports one, which needs `pip install ".[models]"`.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from kernelbay import Runtime
from kernelbay.model import Model

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
HEADS, HEAD_SIZE, CONTEXT = 3, 64, 8192


def model_folder() -> Path:
    """Written by ONNX Runtime's model builder, as published decoders are."""
    path = user_cache_path("kernelbay-examples", appauthor=False, ensure_exists=True) / "smollm2"
    if not path.exists():
        source = snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors", "merges.txt"])
        if not (package := find_spec("onnxruntime_genai")):
            sys.exit('the export needs onnxruntime-genai: pip install ".[models]"')
        builder = Path(package.origin).with_name("models") / "builder.py"
        options = [
            "-i",
            source,
            "-o",
            "model",
            "-p",
            "fp32",
            "-e",
            "cpu",
            "--extra_options",
            "hf_token=false",
        ]
        with TemporaryDirectory(dir=path.parent) as folder:
            environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
            subprocess.run(
                [sys.executable, builder, *options],
                cwd=folder,
                env=environment,
                stdout=sys.stderr,
                check=True,
            )
            if not path.exists():  # another run may have been quicker
                Path(folder, "model").rename(path)
    return path


def greedy_tokens(model: Model, prompt: list[int], count: int) -> Iterator[int]:
    names = [info.name for info in model.inputs if info.name.startswith("past_key_values")]
    caches = dict.fromkeys(names, np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32))
    ids = np.array([prompt])
    for length in range(len(prompt), min(len(prompt) + count, CONTEXT)):
        results = model.run({"input_ids": ids, "attention_mask": np.ones((1, length), np.int64), **caches})
        caches = {name: results[name.replace("past_key_values", "present")] for name in names}
        ids = results["logits"][:, -1:].argmax(-1)
        yield ids.item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream an answer from a small language model.")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--weights", default="float32", choices=["float32", "float16", "bfloat16", "int8"])
    arguments, folder = parser.parse_args(), model_folder()
    tokenizer, stream = (
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        DecodeStream(skip_special_tokens=True),
    )
    prompt = tokenizer.encode(CHAT.format(arguments.question)).ids
    if len(prompt) >= CONTEXT:
        parser.error(f"the question has {len(prompt)} tokens, and the model takes under {CONTEXT}")
    model = Runtime(weights=arguments.weights).load(folder / "model.onnx")
    for token in greedy_tokens(model, prompt, arguments.tokens):
        if token == tokenizer.token_to_id("<|im_end|>"):
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
