"""`kernelbay quantize`, on the reference backend and the clock in conftest.py."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from graph.helpers import model_of
from kernelbay import Runtime
from kernelbay.cli import main

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((6, 3, 32), np.float32)
W = RANDOM.standard_normal((32, 16), np.float32)


@pytest.fixture
def quantize(tmp_path, monkeypatch, seconds):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("g (float[n, 32] x) => (y) { y = MatMul(x, w) }", w=W), "m.onnx")
    (tmp_path / "samples").mkdir()
    (tmp_path / "empty").mkdir()
    for number, x in enumerate(X):
        np.savez(f"samples/{number}.npz", x=x)
    np.save("stacked.npy", X)
    np.savez("batch.npz", x=X[:, 0])
    np.savez("narrow.npz", x=X[0, :, :5])

    def run(arguments):
        line = f"quantize m.onnx {arguments} --backends ref"
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)

    return run


def test_it_prints_the_report_and_saves_a_model_that_keeps_it(quantize):
    printed = quantize("samples --tolerance 0.05").stdout
    assert "1 in int8" in printed and "Saved m.quantized.kbay" in printed
    small = Runtime(backends=["ref"]).load_saved("m.quantized.kbay")
    assert str(small.quantization) in printed
    error = np.linalg.norm(small.run({"x": X[0]})["y"] - X[0] @ W) / np.linalg.norm(X[0] @ W)
    assert 1e-3 < error < 0.05


@pytest.mark.parametrize("samples", ["stacked.npy", "batch.npz"])
def test_one_file_may_hold_all_the_samples(quantize, samples):
    report = json.loads(quantize(f"{samples} -o small.kbay --json").stdout)
    assert (report["path"], report["calibration_samples"], report["held_out_samples"]) == ("small.kbay", 4, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Missing argument 'SAMPLES...'"),
        ("empty", "has no .npz or .npy files"),
        ("missing.npz", "cannot read missing.npz"),
        ("samples narrow.npz", "narrow.npz: input 'x' is float32[3,5]"),
        ("samples -o small.onnx", "ends in .kbay"),
        ("samples -o nowhere/small.kbay", "there is no folder nowhere"),
        ("samples --tolerance -1", "takes a relative error"),
    ],
)
def test_what_will_not_do_is_one_line_and_writes_nothing(quantize, tmp_path, arguments, cause):
    result = quantize(arguments)
    (line,) = result.stderr.splitlines()
    assert result.exit_code != 0 and cause in line
    assert not list(tmp_path.glob("*.kbay"))
