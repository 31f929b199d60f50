import subprocess
import sys

import pytest

from fake_packages import install

GEMM = "numba/MatMul/cpu/float32/plain/gemm"


def test_backends_shows_why_one_is_not_working(shell, tmp_path, monkeypatch):
    source = r"raise ImportError('[red]no\x1b[2J\nlibrary')"
    monkeypatch.syspath_prepend(install(tmp_path / "site", "cannot_import", "broken", source))
    result = shell.result("backends")
    assert r"[red]no\x1b[2J library" in result.stdout
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: backend 'broken' from cannot_import is skipped")
    statuses = {backend["name"]: backend["status"] for backend in shell.json("backends")}
    assert statuses.items() >= {"ref": "ready", "numba": "ready", "broken": "failed"}.items()


def test_kernels_are_filtered_and_their_ids_are_described(shell):
    listed = shell.json("kernels MatMul --backend numba --dtype float32")
    assert {found["precision"]: found["id"] for found in listed} == {
        "highest": GEMM,
        "high": "numba/MatMul/cpu/float32/plain/int16",
    }
    assert GEMM in shell("kernels --dtype float32")
    assert "ref/MatMul/cpu/*/plain/" in shell("kernels")
    assert shell.json(f"describe {GEMM}")["priority"] == 100


def test_describe_an_operator(shell):
    conv = shell.json("describe Conv")
    optional = {found["input"]: found["optional"] for found in conv["inputs"]}
    assert optional == {"X": False, "W": False, "B": True}
    assert {found["attribute"]: found["default"] for found in conv["attributes"]}["group"] == 1
    assert "SAME_UPPER" in shell("describe Conv")
    assert "activation" in shell("describe kernelbay.FusedMatMul")


def test_check_passes_a_right_backend(shell):
    (report,) = shell.json("check ref --op Relu --dtype float32")
    assert report["passed"] > 10
    assert report["failures"] == []


@pytest.mark.parametrize("name", ["My Backend", "../up", "9lives", "numba"])
def test_new_refuses_a_bad_name(shell, tmp_path, name):
    assert repr(name) in shell.failure(f"new '{name}'")
    assert not list(tmp_path.iterdir())


def test_new_overwrites_nothing(shell, tmp_path):
    shell("new mine")
    (tmp_path / "mine" / "README.md").write_text("edited")
    assert "not an empty folder" in shell.failure("new mine")
    assert (tmp_path / "mine" / "README.md").read_text() == "edited"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kernelbay", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"onnx", "numba", "llvmlite", "rich", "sqlite3", "pytest"}
