"""Embed a corpus on a Dask cluster, with one loaded model on each worker.

python examples/dask_batch.py corpus.txt vectors.npy [--scheduler ADDRESS]
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import semantic_search
from distributed import Client, Future, WorkerPlugin, get_worker

from kernelbay import Array, Runtime

CHUNK = 256
"""The number of sentences in one task."""


class Embedding(WorkerPlugin):
    """This plugin carries the model to the workers.

    Dask unpickles a plugin once on each worker, also on one that joins or restarts later.
    """

    name = "embedding"

    def __init__(self, embedder: Callable[[list[str]], Array]) -> None:
        self.embedder = embedder


def embed_chunk(sentences: list[str]) -> Array:
    plugin: Embedding = get_worker().plugins[Embedding.name]
    return plugin.embedder(sentences)


def submit(client: Client, embedder: Callable[[list[str]], Array], sentences: list[str]) -> list[Future]:
    """Return a future for each chunk's vectors, in order. The chunks of a worker that dies are done again."""
    client.register_plugin(Embedding(embedder))
    chunks = [sentences[start : start + CHUNK] for start in range(0, len(sentences), CHUNK)]
    return client.map(embed_chunk, chunks, pure=False)


def local_client(workers: int) -> Client:
    """Start a cluster that only this machine can reach."""
    # Without a dashboard, Dask still opens a port at its address, for health checks.
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=private)


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed each line of a corpus.")
    parser.add_argument("corpus", type=Path, help="one sentence a line, in UTF-8")
    parser.add_argument("vectors", type=Path, help="the .npy file to write, with a row for each line")
    parser.add_argument("--scheduler", help="a running cluster; by default, one is started on this machine")
    parser.add_argument("--workers", type=int, default=2, help="for a cluster on this machine")
    arguments = parser.parse_args()
    try:
        with arguments.corpus.open(encoding="utf-8-sig") as file:
            sentences = [line.removesuffix("\n") for line in file]
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"cannot read {arguments.corpus}: {error}")
    if not sentences:
        sys.exit(f"{arguments.corpus} is empty")

    # Each worker gets one thread, since together they already keep the cores busy.
    embedder = semantic_search.Embedder(Runtime(threads=1))
    client = Client(arguments.scheduler) if arguments.scheduler else local_client(arguments.workers)
    with client:
        if arguments.scheduler:  # Workers on other machines need the module that defines the embedder.
            client.upload_file(semantic_search.__file__)
        vectors = np.concatenate(client.gather(submit(client, embedder, sentences)))
    np.save(arguments.vectors, vectors)
    print(f"Wrote {len(vectors)} vectors to {arguments.vectors}")


if __name__ == "__main__":
    main()
