import json
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from fake_packages import WRONG, install
from onnx_helpers import parse

MODEL = """
    layer (float[batch, 2] x, float[batch, 3] skip) => (float[batch, 3] y, float[batch, 3] linear)
    <float[2, 3] w = {1, 2, 3, -4, 5, 6}> {
        [product] p = MatMul(x, w)
        [residual] linear = Add(p, skip)
        [activation] y = Relu(linear)
    }"""
X, SKIP = np.float32([[1, 1], [2, 0]]), np.ones((2, 3), np.float32)
Y = [[0, 8, 10], [3, 5, 7]]


@pytest.fixture(autouse=True)
def files(shell):
    onnx.save(parse(MODEL), "m.onnx")
    np.save("x.npy", X)
    np.save("other.npy", SKIP)
    np.savez("feeds.npz", x=X, skip=SKIP)


def kernels(report):
    return [step["chosen"] for step in report["steps"]]


@pytest.mark.parametrize(
    "inputs", ["feeds.npz", "x.npy skip=other.npy", "skip=other.npy x=[[1,1],[2,0]] --threads 1"]
)
def test_run_takes_inputs_by_name(shell, inputs):
    assert shell.json(f"run m.onnx {inputs}")["y"]["values"] == Y


def test_run_names_what_it_makes_up_beside_real_inputs(shell):
    assert "are made up: skip" in shell.result("run m.onnx x.npy --shape batch=2 --backends ref").stderr
    assert shell.result("run m.onnx x.npy skip=2x3 --backends ref").stderr == ""


def test_run_writes_its_outputs_by_name(shell):
    assert "float32[2,3]" in shell("run m.onnx feeds.npz -o out.npz")
    with np.load("out.npz") as outputs:
        assert (list(outputs), outputs["y"].tolist()) == (["y", "linear"], Y)


def test_odd_names_and_outputs_stay_data(shell):
    model = parse("g (float[2] x) => (float[2] y, seq(float[2]) s) { y = Neg(x) s = SequenceConstruct(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "[red]\x1b[2J"
    onnx.save(model, "odd.onnx")
    assert r"[red]\x1b[2J" in shell("run odd.onnx [1,2] --backends ref")
    assert shell.json("run odd.onnx [1,2] --backends ref")["s"][0]["values"] == [1, 2]
    assert "'s' is not a tensor" in shell.failure("run odd.onnx [1,2] -o out.npz --backends ref")


@pytest.mark.parametrize(
    ("inputs", "batch"), [("", 1), ("--shape batch=5", 5), ("--shape x=7x2", 7), ("x.npy", 2), ("x=4x2", 4)]
)
def test_inputs_are_made_up_to_match(shell, inputs, batch):
    report = shell.json(f"bench m.onnx {inputs} --budget 0.01 --backends ref")
    assert report["shapes"] == {"x": [batch, 2], "skip": [batch, 3]}
    assert report["seconds"] > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent.onnx", "cannot read 'absent.onnx'"),
        ("run ./x.npy", "not an ONNX model"),
        ("run m.onnx x.npy", "no feed for 'skip'"),
        ("run m.onnx other.npy", "say which input other.npy is"),
        ("run m.onnx feeds.npz x=x.npy", "'x' is given twice"),
        ("explain m.onnx feeds.npz skipp=x.npy", "did you mean 'skip'?"),
        ("run m.onnx x=other.npy skip=other.npy", "the model takes float32[batch,2]"),
        ("explain m.onnx --shape bach=2", "did you mean 'batch'?"),
        ("explain m.onnx --shape 2x3", "--shape takes"),
        ("explain m.onnx --shape batch=-1", "--shape takes"),
        ("explain m.onnx --shape batch=1..8", "`kernelbay warm`"),
        ("explain m.onnx --shape batch=99999999999", "past the limit"),
        ("explain m.onnx --disable nothing", "no rule 'nothing'"),
        ("explain m.onnx --pins absent.json", "cannot read the pins"),
        ("explain m.onnx --backend ref", "--backend is for an operator"),
        ("explain m.onnx --backends ref --fallback raise", "runs on the reference"),
        ("profile Relu 2x3 --trace t.json", "--trace is for a model"),
        ("warm m.onnx --shape batch=8..1", "is empty"),
        ("warm m.onnx --shape x=1..9999999999x1..9999999999x1..9", "the limit is 4096"),
        ("warm m.onnx --cache-dir x.npy/cache", "cannot write to the cache folder"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(shell, line, cause):
    assert cause in shell.failure(line)


def test_rules_are_listed_and_switched_off(shell):
    described = shell.json("describe m.onnx")
    assert described["inputs"][0] == {
        "name": "x",
        "kind": "tensor",
        "dtype": "float32",
        "shape": ["batch", 2],
    }
    assert ["product", "residual"] in [
        sorted(step["nodes"]) for step in shell.json("explain m.onnx")["steps"]
    ]
    plain = shell.json("explain m.onnx " + " ".join(f"--disable {rule}" for rule in described["rules"]))
    assert [step["nodes"] for step in plain["steps"]] == [["product"], ["residual"], ["activation"]]


def test_pins_are_saved_and_used(shell):
    on_reference = kernels(shell.json("explain m.onnx --backends ref --save-pins pins.json"))
    assert kernels(shell.json("explain m.onnx --pins pins.json")) == on_reference
    assert kernels(shell.json("explain m.onnx")) != on_reference
    Path("pins.json").write_text(Path("pins.json").read_text().replace("ref/Relu", "gone/Relu"))
    assert "gone/Relu" in shell.failure("run m.onnx feeds.npz --pins pins.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_pins_are_read_as_windows_saves_them(shell, encoding):
    on_reference = kernels(shell.json("explain m.onnx --backends ref --save-pins pins.json"))
    Path("pins.json").write_text(Path("pins.json").read_text(), encoding, newline="\r\n")
    assert kernels(shell.json("explain m.onnx --pins pins.json")) == on_reference


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [
        ("null", "'kernels' is not an object"),
        ('{"y": 1}', "'kernels' is not an object"),
        ('{"y": "ref/Relu/cpu/float32/plain/numpy", "y": "numba/Relu/cpu/float32/plain/simd"}', "'y' twice"),
    ],
)
def test_malformed_pins_are_refused(shell, kernels, cause):
    Path("pins.json").write_text(f'{{"format": "kernelbay-pins", "version": 1, "kernels": {kernels}}}')
    assert cause in shell.failure("explain m.onnx --pins pins.json")


def test_profile_writes_a_trace(shell):
    assert "By operator" in shell("profile m.onnx")
    steps = shell.json("profile m.onnx --trace trace.json")["steps"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["kernel"] for event in events] == [step["kernel"] for step in steps]


def test_verify_names_a_wrong_step_and_tune_puts_it_right(shell, tmp_path, monkeypatch):
    assert shell.json("verify m.onnx feeds.npz")["passed"]
    monkeypatch.syspath_prepend(install(tmp_path / "site", "wrong_in_model", "wrong", WRONG))
    model = "m.onnx feeds.npz --backends wrong"
    assert "node 'activation' on wrong/Relu/" in shell.failure(f"verify {model}")
    assert shell.json(f"verify {model} --tolerance 100")["passed"]
    shell(f"tune {model} --save-pins pins.json")
    assert "ref/Relu" in Path("pins.json").read_text()
    assert shell.json(f"verify {model}")["passed"]


AFTER_WARMING = """
import os, sys, kernelbay
from kernelbay_numba.code.cache import compilations
runtime = kernelbay.Runtime(tune=True)
model = runtime.load("m.onnx")
before = runtime.dispatcher.generation
for batch in range(1, 9):
    model.run(model.sample_feeds({"batch": batch}))
print(compilations.total(), runtime.dispatcher.generation - before, "numba" in sys.modules)
"""


def test_after_warming_a_process_neither_compiles_nor_tunes(shell):
    assert "Ran 6 shapes" in shell("warm m.onnx --shape batch=1..8 --tune")
    done = subprocess.run([sys.executable, "-c", AFTER_WARMING], capture_output=True, text=True)
    assert done.stdout.split() == ["0", "0", "False"], done.stderr


def test_warming_skips_the_sizes_that_a_model_refuses(shell):
    text = """pairs (float[n] x) => (float[m, 2] y)
        <int64[2] shape = {-1, 2}> { y = Reshape(x, shape) }"""
    onnx.save(parse(text), "pairs.onnx")
    *skipped, summary = shell("warm pairs.onnx --shape n=2..5 --backends ref").splitlines()
    assert [line.partition(": ")[0] for line in skipped] == ["Skipped n=3", "Skipped n=5"]
    assert all("Reshape" in line for line in skipped) and "Ran 2 shapes" in summary
    report = shell.json("warm pairs.onnx --shape n=2..3 --backends ref")
    assert (report["shapes"], report["skipped"][0]["shapes"]) == ([{"n": 2}], {"n": 3})
    assert "Reshape" in shell.failure("warm pairs.onnx --shape n=3 --backends ref")
    assert "'lenght'" in shell.failure("warm pairs.onnx --shape lenght=2..5 --backends ref")


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_after_warming_for_a_level_its_machines_do_not_compile(shell):
    shell("warm m.onnx --shape batch=1..8 --level x86-64-v2 --level aarch64")
    program = AFTER_WARMING.replace("tune=True", "")
    for name in ("nehalem", "znver1"):
        environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": "+sse4.2"}
        done = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, env=environment
        )
        assert done.stdout.split() == ["0", "0", "False"], done.stderr


def test_an_unknown_level_is_refused_with_the_known_ones(shell):
    assert re.search("no level 'avx2'.*x86-64-v3", shell.failure("warm m.onnx --level avx2"))


def test_warming_fails_where_code_cannot_be_kept_but_a_run_goes_on(shell):
    Path("cache").mkdir(0o755)
    Path("cache/code").touch()  # Unlike permissions, a file in the way stops root too.
    assert "cannot write to the cache folder" in shell.failure("warm m.onnx")
    shell("run m.onnx feeds.npz")


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [0, 512])
def test_warming_fails_on_a_full_disk(room):
    limited = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
runpy.run_module("kernelbay", run_name="__main__")
"""
    command = [sys.executable, "-B", "-c", limited, "warm", "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "cannot write to the cache folder" in done.stderr
    assert not list(Path("cache").glob("code/*"))


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_sees_progress_and_a_pipe_only_the_result():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "kernelbay", "tune", "m.onnx", "--backends", "ref", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Tuning" in shown
    assert json.loads(done.stdout)["steps"]


def test_the_manuals_commands_run(shell):
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    lines = re.findall(r"^kernelbay (.*)", page, re.MULTILINE)
    os.rename("m.onnx", "model.onnx")
    for line in lines:
        shell(shlex.join(shlex.split(line, comments=True)))
    assert len(lines) > 10
