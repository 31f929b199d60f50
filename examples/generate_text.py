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
END_OF_ANSWER = "<|im_end|>"
KEY_VALUE_HEADS = 3
HEAD_SIZE = 64
CONTEXT_LENGTH = 8192


def export(target: Path) -> None:
    """Write the model to the folder `target` with ONNX Runtime's model builder, as published decoders are."""
    package = find_spec("onnxruntime_genai")
    if package is None:
        sys.exit('the export needs onnxruntime-genai: pip install ".[models]"')
    builder = Path(package.origin).with_name("models") / "builder.py"
    source = snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors", "merges.txt"])
    command = [sys.executable, builder, "-i", source, "-o", "model"]
    command += ["-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false"]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    # The folder gets its name only once it is whole, so an export that is stopped leaves nothing behind.
    with TemporaryDirectory(dir=target.parent) as folder:
        subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)
        if not target.exists():  # Another run may have been quicker.
            Path(folder, "model").rename(target)


def model_folder() -> Path:
    """Return the folder with the ONNX file and the tokenizer, which the first call exports."""
    path = user_cache_path("kernelbay-examples", appauthor=False, ensure_exists=True) / "smollm2"
    if not path.exists():
        export(path)
    return path


def greedy_tokens(model: Model, prompt: list[int], count: int) -> Iterator[int]:
    """Yield up to `count` tokens that continue the prompt, taking the likeliest each time.

    The first run reads the whole prompt. Each later run reads only the newest token, with the keys and values
    of all the earlier ones, which the run before it returned.
    """
    cache_names = [info.name for info in model.inputs if info.name.startswith("past_key_values")]
    empty_cache = np.zeros((1, KEY_VALUE_HEADS, 0, HEAD_SIZE), np.float32)
    caches = dict.fromkeys(cache_names, empty_cache)
    new_tokens = prompt
    for length in range(len(prompt), min(len(prompt) + count, CONTEXT_LENGTH)):
        feeds = {"input_ids": np.array([new_tokens]), "attention_mask": np.ones((1, length), np.int64)}
        results = model.run(feeds | caches)
        caches = {name: results[name.replace("past_key_values", "present")] for name in cache_names}
        token = int(results["logits"][0, -1].argmax())
        yield token
        new_tokens = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream an answer from a small language model.")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--weights", default="float32", choices=["float32", "float16", "bfloat16", "int8"])
    arguments = parser.parse_args()

    folder = model_folder()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(CHAT.format(arguments.question)).ids
    if len(prompt) >= CONTEXT_LENGTH:
        parser.error(f"the question has {len(prompt)} tokens, and the model takes under {CONTEXT_LENGTH}")

    model = Runtime(weights=arguments.weights).load(folder / "model.onnx")
    decoder = DecodeStream(skip_special_tokens=True)
    for token in greedy_tokens(model, prompt, arguments.tokens):
        if token == tokenizer.token_to_id(END_OF_ANSWER):
            break
        print(decoder.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
