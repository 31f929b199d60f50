"""Stream an answer from a language model, and print its speed.

    python examples/generate_text.py "What is the capital of France?" --model FOLDER --temperature 0.7

The folder is one that ONNX Runtime's model builder wrote. Without one, the first run downloads
SmolLM2-135M-Instruct from the Hugging Face hub (270 MB) and exports it. That needs
`pip install ".[models]"`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from platformdirs import user_cache_path
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from kernelbay import Model, Runtime

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_ML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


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


def default_folder() -> Path:
    """Return the folder with SmolLM2's ONNX file and tokenizer, which the first call exports."""
    path = user_cache_path("kernelbay-examples", appauthor=False, ensure_exists=True) / "smollm2"
    if not path.exists():
        export(path)
    return path


def prompt_for(question: str, folder: Path, tokenizer: Tokenizer) -> list[int]:
    """Return the tokens of the question as the model's chat template puts it. A base model continues it."""
    settings_file = folder / "tokenizer_config.json"
    settings = json.loads(settings_file.read_text("utf-8")) if settings_file.exists() else {}
    template_file = folder / "chat_template.jinja"
    template = template_file.read_text("utf-8") if template_file.exists() else settings.get("chat_template")
    if isinstance(template, list):
        template = next(entry["template"] for entry in template if entry["name"] == "default")
    if template:
        # A template is code from whoever published the model, so it runs in a sandbox.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name in ("bos_token", "eos_token") and token
        }
        text = environment.from_string(template).render(
            messages=[{"role": "user", "content": question}],
            add_generation_prompt=True,
            strftime_now=datetime.now().strftime,
            **special_tokens,
        )
        return tokenizer.encode(text, add_special_tokens=False).ids
    if tokenizer.token_to_id("<|im_start|>") is not None:
        return tokenizer.encode(CHAT_ML.format(question)).ids
    return tokenizer.encode(question).ids


def sample(logits: np.ndarray, temperature: float, random: np.random.Generator) -> int:
    """Draw a token from softmax(logits / temperature). At a temperature of 0, take the likeliest."""
    if temperature == 0:
        return int(logits.argmax())
    totals = np.exp((logits.astype(np.float64) - logits.max()) / temperature).cumsum()
    return int(totals.searchsorted(random.random() * totals[-1], side="right"))


def generate(model: Model, prompt: list[int], temperature: float, seed: int | None) -> Iterator[int]:
    """Yield the tokens that continue the prompt.

    The first run reads the whole prompt. Each later run reads only the newest token, since the stream keeps
    the keys and values of all the earlier ones.
    """
    stream = model.stream()
    random = np.random.default_rng(seed)
    new_tokens = prompt
    while True:
        end = stream.position + len(new_tokens)
        offered = {
            "input_ids": np.array([new_tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(stream.position, end)[None],
        }
        feeds = {
            info.name: offered[info.name].astype(info.dtype) for info in stream.inputs if info.name in offered
        }
        token = sample(stream.run(feeds, ["logits"])["logits"][0, -1], temperature, random)
        yield token
        new_tokens = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream an answer from a language model.")
    parser.add_argument("question")
    parser.add_argument("--model", type=Path, metavar="FOLDER", help="as the model builder wrote it")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, help="makes the sampling repeat")
    parser.add_argument("--weights", default="float32", choices=["float32", "float16", "bfloat16", "int8"])
    arguments = parser.parse_args()
    if not arguments.temperature >= 0 or arguments.tokens < 1:
        parser.error("--temperature must be 0 or more, and --tokens 1 or more")
    if arguments.seed is not None and arguments.seed < 0:
        parser.error("--seed must be 0 or more")

    folder = arguments.model or default_folder()
    for name in ("genai_config.json", "tokenizer.json"):
        if not (folder / name).is_file():
            parser.error(f"{folder} has no {name}; give a folder that ONNX Runtime's model builder wrote")
    config = json.loads((folder / "genai_config.json").read_text("utf-8"))["model"]
    end_tokens = np.ravel(config["eos_token_id"]).tolist()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = prompt_for(arguments.question, folder, tokenizer)
    room = config["context_length"] - len(prompt)
    if not prompt or room < 1:
        parser.error(
            f"the prompt has {len(prompt)} tokens; the model takes 1 to {config['context_length'] - 1}"
        )

    model = Runtime(weights=arguments.weights).load(folder / config["decoder"]["filename"])
    decoder = DecodeStream(skip_special_tokens=True)
    times = []
    tokens = generate(model, prompt, arguments.temperature, arguments.seed)
    for token in islice(tokens, min(arguments.tokens, room)):
        times.append(time.perf_counter())
        if token in end_tokens:
            break
        print(decoder.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 1:
        # The median leaves out the first few tokens, which also plan, and on a first use compile.
        print(f"{len(times)} tokens, {1 / np.median(np.diff(times)):.0f} tokens a second")
    else:
        print("1 token, too few to count tokens a second")


if __name__ == "__main__":
    main()
