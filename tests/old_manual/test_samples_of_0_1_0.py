"""A program that follows the manual of 0.1.0 keeps working.

The folder `0.1.0` holds its samples, word for word. When one fails, fix the code and not the sample.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from kernelbay import Op, Runtime
from kernelbay.cli import main
from onnx_helpers import parse

SAMPLES = Path(__file__).with_name("0.1.0")
ROOT = Path(__file__).parents[2]


def text_of(page):
    return (SAMPLES / f"{page}.md").read_text("utf-8")


def python_of(page):
    """A page's Python samples as one program, since they continue one another."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE))


def run_python_of(page):
    names = {}
    exec(compile(python_of(page), f"{page}.md of 0.1.0", "exec"), names)
    return names


def run_commands_of(page):
    """Runs each `kernelbay` command of a page, and returns what each printed."""
    printed = []
    for line in re.findall(r"^(?:RUN )?kernelbay (.*)", text_of(page), re.MULTILINE):
        result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, f"kernelbay {line}\n{result.output}"
        printed.append(result.stdout)
    return printed


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_records(tmp_path, monkeypatch):
    """For samples that tune, so that their records do not steer other tests."""
    monkeypatch.setenv("KERNELBAY_CACHE_DIR", str(tmp_path / "cache"))


def test_the_readme():
    onnx.save(parse("g (float[1, 3, 32, 32] x) => (float[1, 3, 32, 32] y) { y = Neg(x) }"), "model.onnx")
    names = run_python_of("readme")
    assert names["y"][0, 0, 1, 1] == 27
    assert (names["outputs"]["y"] == -1).all()


def test_running_operators(capsys):
    assert run_python_of("running-operators")["sums"].tolist() == [[2, 2, 2]]
    assert "ref/MatMul/cpu/float32" in capsys.readouterr().out


def test_onnx_models():
    assert run_python_of("onnx")["y"].tolist() == [[1, 1, 1]]


def test_the_table_of_numpys_names():
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \| `(\[.*)` \|$", text_of("onnx"), re.MULTILINE)
    assert len(rows) == 38
    runtime = Runtime(["ref"])
    x = np.float32([[3, 0, 5], [4, 3, 1]])
    y = np.float32([[2, 1, 5], [1, 4, 2]])
    names = {"np": np, "Op": Op, "x": x, "y": y}
    for in_numpy, op, inputs in rows:
        got = np.asarray(runtime.run(eval(op, names), eval(inputs, names)))
        expected = np.asarray(eval(in_numpy, names))
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True, err_msg=in_numpy)


def test_plans():
    assert run_python_of("plans")["double_negation"].name == "double_negation"


def test_precision():
    assert run_python_of("precision")["small"].weights == "bfloat16"


def test_the_example_backends_are_as_they_were_released():
    """tests/examples/test_packages.py installs them and runs their tests."""
    for line in (SAMPLES / "example_backends.sha256").read_text("utf-8").splitlines():
        digest, name = line.split()
        source = (ROOT / name).read_text("utf-8")  # as text, so that a checkout's line endings do not count
        assert hashlib.sha256(source.encode()).hexdigest() == digest, name


@pytest.mark.slow
def test_tuning(own_records, capsys):
    run_python_of("tuning")
    assert "chosen (stored record)" in capsys.readouterr().out
    assert len(run_commands_of("tuning")) == 2
    assert "MatMul" in Path("tuned.json").read_text("utf-8")


@pytest.mark.slow
def test_the_command_line(own_records):
    onnx.save(parse("g (float[batch, 2] x) => (float[batch, 2] y) { y = Neg(x) }"), "model.onnx")
    x = np.float32([[1, 2], [3, 4]])
    np.save("x.npy", x)
    np.savez("feeds.npz", x=x)
    assert len(run_commands_of("command-line")) == 13
    np.testing.assert_allclose(np.load("y.npy").sum(axis=0), [1, 1], rtol=1e-6)
    assert np.load("outputs.npz")["y"].tolist() == (-x).tolist()


@pytest.mark.slow
def test_serving(own_records, tmp_path):
    sizes = "batch_size, sequence_length"
    onnx.save(parse(f"g (float[{sizes}] x) => (float[{sizes}] y) {{ y = Neg(x) }}"), "model.onnx")
    assert len(run_commands_of("serving")) == 1
    assert (tmp_path / "cache" / "records.sqlite").exists()


@pytest.mark.slow
def test_writing_a_backend(own_records, tmp_path, monkeypatch):
    files = re.findall(
        r'^```\w+ title="(.+?)"\n(.*?)^```', text_of("writing-a-backend"), re.DOTALL | re.MULTILINE
    )
    for name, code in files:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(code, "utf-8")
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    python("-m", "pip", "wheel", *offline, "--wheel-dir", "dist", ".")
    (wheel,) = Path("dist").glob("*.whl")
    python("-m", "pip", "install", *offline, "--target", site, wheel)

    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    assert "2 passed" in python("-m", "pytest", "-p", "no:cacheprovider", "tests", PYTHONPATH=path)
    for line in re.findall(r"^kernelbay (.*)", text_of("writing-a-backend"), re.MULTILINE):
        printed = python("-m", "kernelbay", *shlex.split(line), PYTHONPATH=path)
        assert "mine/Softmax/cpu/float32/plain/blocked" in printed


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")
def test_cuda_on_the_simulator():
    program = python_of("cuda") + "print(y.tolist())"
    assert python("-c", program, NUMBA_ENABLE_CUDASIM="1").strip() == "[2.0, 3.0]"
