import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import wait

import kernelbay
from hub import hub_file
from onnx_helpers import parse

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return import_module("dask_batch"), import_module("semantic_search")


def test_a_killed_worker_loses_nothing(examples, monkeypatch):
    dask_batch, _ = examples
    monkeypatch.setattr(dask_batch, "CHUNK", 2)
    model = kernelbay.Runtime(["ref"]).load(parse("g (float[n, 1] x) => (float[n, 1] y) { y = Mul(x, x) }"))

    def embedder(sentences):
        return model.run({"x": [[len(sentence)] for sentence in sentences]})["y"]

    sentences = ["a" * length for length in range(21)]
    with dask_batch.local_client(2) as client:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}
        workers = client.run(os.getpid)
        futures = dask_batch.submit(client, embedder, sentences)
        wait(futures[0], timeout=120)
        (holder,) = client.who_has(futures[:1])[futures[0].key]
        psutil.Process(workers[holder]).kill()  # it takes a finished chunk with it
        wait(futures, timeout=120)
        vectors = np.concatenate(client.gather(futures))
        assert workers[holder] not in client.run(os.getpid).values()
    assert vectors.tolist() == [[length**2] for length in range(21)]


@pytest.mark.slow
def test_the_script_writes_a_row_for_each_line(examples, tmp_path):
    _, search = examples
    for filename in ("onnx/model.onnx", "tokenizer.json"):
        hub_file(search.REPOSITORY, filename)
    lines = ["Crème brûlée", "", "Jupiter has moons"]
    (tmp_path / "corpus.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    command = [sys.executable, EXAMPLES / "dask_batch.py", "corpus.txt", "vectors.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = search.Embedder(kernelbay.runtime)(lines)
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)
