"""Rank sentences against a query, with all-MiniLM-L6-v2 from the Hugging Face hub (a 90 MB download).

python examples/semantic_search.py "how do I keep bread fresh?" --file notes.txt
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from kernelbay import Array, Runtime

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH = 32
SENTENCES = [
    "Wrap the loaf in a cloth and store it at room temperature.",
    "The central bank raised interest rates again this spring.",
    "A puppy needs a walk at least twice a day.",
    "Jupiter has more than ninety known moons.",
    "The night train to Vienna leaves from platform nine.",
    "Restart the router if the connection keeps dropping.",
    "Tomatoes ripen best in full sun.",
    "She scored in the last minute of the final.",
]


class Embedder:
    """An embedder turns sentences into vectors, which lie close together where the meanings do."""

    def __init__(self, runtime: Runtime) -> None:
        self.model = runtime.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()  # Each batch is padded to its longest sentence.
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def __call__(self, sentences: list[str]) -> Array:
        """Return one vector of unit length for each sentence."""
        starts = range(0, len(sentences), BATCH)
        return np.concatenate([self._embed(sentences[start : start + BATCH]) for start in starts])

    def _embed(self, sentences: list[str]) -> Array:
        encodings = self.tokenizer.encode_batch(sentences)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.model.run(feeds)["last_hidden_state"]
        # A sentence's vector is the sum of its tokens' vectors, without the padding, scaled to unit length.
        is_token = mask[..., np.newaxis] == 1
        sums = tokens.sum(axis=1, where=is_token)
        vectors: Array = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences against a query.")
    parser.add_argument("query", nargs="?", default="How do I keep bread fresh?")
    parser.add_argument("--file", type=Path, help="the sentences to search, one a line, in UTF-8")
    parser.add_argument("--top", type=int, default=5, help="how many to show")
    arguments = parser.parse_args()
    try:
        lines = arguments.file.read_text("utf-8-sig").splitlines() if arguments.file else SENTENCES
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {arguments.file}: {error}")
    sentences = [line for line in lines if line.strip()]
    if not sentences:
        parser.error(f"{arguments.file} has no sentences")

    embed = Embedder(Runtime())
    scores = embed(sentences) @ embed([arguments.query])[0]
    print(arguments.query)
    best_first = np.argsort(-scores)
    for position in best_first[: arguments.top]:
        print(f"{scores[position]:6.3f}  {sentences[position]}")


if __name__ == "__main__":
    main()
