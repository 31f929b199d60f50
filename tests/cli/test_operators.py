from pathlib import Path

import numpy as np
import pytest

from fake_packages import WRONG, install

GEMM = "numba/MatMul/cpu/float32/plain/gemm"


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("Add [1,2] 3", [4, 5]),
        ("Clip [1.5,-3] - 1", [1, -3]),
        ("Clip [1.5,-3] min=-1", [1.5, -1]),
        ("ReduceSum [[1,2],[3,4]] axes=[0] keepdims=0", [4, 6]),
        ("Softmax [[[0,0],[0,0]]] opset=11", [[[0.25] * 2] * 2]),
        ("Pad [1,2] [1,0] mode=edge", [1, 1, 2]),
        ("Shape 2x3x4", [2, 3, 4]),
        ("Shape float16[5]", [5]),
        ("Cast [1.5] to=bfloat16", [1.5]),
        ("Div [0.0,1,-1] 0", ["NaN", "Infinity", "-Infinity"]),
        ("Sub 5 3 --constant 1", 2),
    ],
)
def test_run_reads_its_arguments(shell, line, values):
    assert shell.json(f"run {line} --backends ref")["0"]["values"] == values
    assert "values" in shell(f"run {line} --backends ref")


def test_run_reads_and_writes_files(shell):
    a = np.arange(6, dtype=">f4").reshape(2, 3).T
    np.save("lr=0.1.npy", a)
    np.savez_compressed("b.npz", b=np.ones(2, np.float32))
    assert "float32[3,2]" in shell("run Add ./lr=0.1.npy b.npz -o sum.npy --backends ref")
    np.testing.assert_array_equal(np.load("sum.npy"), a + 1)
    shell("run TopK sum.npy [1] -o top.npz --backends ref")
    with np.load("top.npz") as top:
        assert (top["0"].ravel().tolist(), top["1"].ravel().tolist()) == ([4, 5, 6], [1, 1, 1])


def test_generated_data_is_valid_for_its_position(shell):
    inputs = "2x3x4 " + "float32[3] " * 4  # the last is a variance
    assert "NaN" not in shell(f"run BatchNormalization {inputs} --json --backends ref")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run", "Missing argument"),
        ("frobnicate", "No such command"),
        ("run Relu 1.0 --thread 2", "--threads"),
        ("run Relu 1.0 --threads 0", "`threads` takes a count"),
        ("run Matmul 2x2 2x2", "did you mean 'MatMul'?"),
        ("run MatMul 2x3 4x5", "float32[2,3]"),
        ("run Relu 2by3", "'2by3' is not a tensor"),
        ("run Relu flaot32[2]", "did you mean 'float32'?"),
        ("run Relu 99999x99999x99999", "past the limit"),
        ("run Relu missing.npy", "cannot read missing.npy"),
        ("run Relu pickled.npy", "not plain arrays"),
        ("run Relu cut.npy", "cannot read cut.npy"),
        ("run Relu empty.npz", "cannot read empty.npz"),
        ("run Reshape 2x3 int64[2]", "'shape' needs its values"),
        ("run Softmax 2x3 axes=0", "no attribute 'axes'"),
        ("run Softmax 2x3 axis=0 axis=1", "'axis' is given twice"),
        ("run Relu 2x3 --constant 4", "`constants` takes positions"),
        ("run Relu 2x3 --backend nope", "no backend 'nope'"),
        ("run Relu 2x3 --backends ref -o nowhere/y.npy", "cannot write nowhere/y.npy"),
        ("run TopK 2x3 [1] -o kept.npy", "name a .npz file"),
        ("tune Relu 2x3 --budget 0", "`budget` takes a positive number"),
        ("bench Relu 2x3 --backend ref", "--backends"),
        ("describe ref/Relu/cpu/float32/plain/nmupy", "did you mean"),
        ("kernels --dtype float", "no dtype is named 'float'"),
        ("check nope", "no backend 'nope'"),
        ("check ref --op Nothing", "nothing to check"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(shell, line, cause):
    np.save("pickled.npy", np.array([{}]))
    np.save("kept.npy", np.arange(9))
    Path("cut.npy").write_bytes(Path("kept.npy").read_bytes()[:-8])
    Path("empty.npz").touch()
    assert cause in shell.failure(line)
    assert np.load("kept.npy").size == 9


def test_explain_tune_and_bench(shell):
    call = "MatMul 12x20 20x24 --constant 1"
    assert shell.json(f"explain {call}")["chosen"] == GEMM
    assert "last resort" in shell(f"explain {call}")
    benched = shell.json(f"bench {call}")["candidates"]
    assert [found["id"] for found in benched if found["default"]] == [GEMM]
    assert len(benched) > 3
    assert all(found["seconds"] > 0 and found["error"] < 1e-5 for found in benched)
    assert shell.json("records list") == []
    tuned = shell.json(f"tune {call} --budget 5")
    assert tuned["source"] == "stored record"
    assert shell.json(f"explain {call}") == tuned


def test_profile_names_the_routine(shell):
    profile = shell.json("profile MatMul 12x20 20x24")
    assert (profile["kernel"], profile["routine"][:12]) == (GEMM, "gemm_float32")
    assert profile["gflops"] == pytest.approx(2 * 12 * 20 * 24 / profile["seconds"] / 1e9)


def test_a_wrong_kernel_is_shown_by_verify_bench_and_check_and_excluded_by_tune(shell, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path / "site", "wrong_relu", "wrong", WRONG))
    call = "Relu 3x4 --backends wrong"
    assert "wrong/Relu/cpu/float32/plain/relu: output 0 has" in shell.failure(f"verify {call}")
    assert "wrong: output 0 has" in shell(f"bench {call}")
    assert shell.failure("check wrong") == "Error: 1 of 1 kernel failed"
    assert "reproduce('wrong/Relu/" in shell.result("check wrong").stdout
    assert "known to be wrong" in shell(f"tune {call}")
    assert shell.json(f"verify {call}")["fault"] is None
