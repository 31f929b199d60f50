"""The packages as a user gets them: in a fresh environment, away from the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import onnx
import pytest

from onnx_helpers import parse

pytestmark = pytest.mark.wheels

ROOT = Path(__file__).parents[2]
FOLDERS = {
    "kernelbay": ".",
    "kernelbay-numba": "plugins/numba_jit",
    "kernelbay-cuda": "plugins/cuda",
    "kernelbay-onnxruntime": "plugins/onnxruntime",
}
MODEL = (
    "g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, -4}> { p = MatMul(x, w) y = Relu(p) }"
)
RUN = """
import json, kernelbay
y = kernelbay.runtime.load("model.onnx").run({"x": [[1, 1], [2, 0]]})["y"]
print(json.dumps(y.tolist()))
"""
INVERSE = "g (float[2, 2] x) => (float[2, 2] y) { i = com.microsoft.Inverse(x) y = Neg(i) }"
RUN_INVERSE = """
import kernelbay
try:
    print(kernelbay.runtime.load("inverse.onnx").run({"x": [[2, 0], [0, 4]]})["y"].tolist())
except kernelbay.UnknownOperatorError as error:
    print(error)
"""


def needs_of(package):
    return tomllib.loads((ROOT / FOLDERS[package] / "pyproject.toml").read_text())["project"]["dependencies"]


def call(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        call(sys.executable, "-m", "venv", folder / "venv")
        onnx.save(parse(MODEL), folder / "model.onnx")

    def __call__(self, program, *arguments):
        scripts = self.folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
        return call(scripts / program, *arguments, cwd=self.folder)

    def assert_runs_on(self, backend):
        assert json.loads(self("python", "-W", "error", "-c", RUN)) == [[4, 0], [2, 4]]
        choice = json.loads(self("kernelbay", "explain", "MatMul", "2x2", "2x2", "--json"))
        assert choice["chosen"].startswith(f"{backend}/")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each is built from its source distribution, as a release's would be."""
    dist = tmp_path_factory.mktemp("dist")
    for folder in FOLDERS.values():
        call(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", dist, cwd=ROOT / folder)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", dist, *dist.glob("*.tar.gz"))
    return {wheel.name.partition("-")[0].replace("_", "-"): wheel for wheel in dist.glob("*.whl")}


@pytest.mark.parametrize("package", FOLDERS)
def test_every_module_is_typed_and_only_modules_ship(wheels, package):
    with ZipFile(wheels[package]) as wheel:
        names = wheel.namelist()
    modules = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert modules
    assert all(module.startswith("kernelbay") and f"{module}/py.typed" in names for module in modules)


@pytest.mark.parametrize("source", ["wheels", "git"])
def test_the_core_runs_alone_and_numba_comes_and_goes(source, wheels, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    urls = {name: f"git+{ROOT.as_uri()}#subdirectory={folder}" for name, folder in FOLDERS.items()}
    packages = wheels if source == "wheels" else urls
    fresh = Environment(tmp_path)
    fresh("pip", "install", "--no-compile", packages["kernelbay"])
    assert "numba" not in fresh("pip", "list")
    fresh.assert_runs_on("ref")
    fresh("pip", "install", "--no-compile", packages["kernelbay-numba"])
    fresh.assert_runs_on("numba")
    fresh("kernelbay", "tune", "MatMul", "2x2", "2x2")  # a record that will outlive its backend
    fresh("pip", "uninstall", "--yes", "kernelbay-numba")
    fresh.assert_runs_on("ref")
    fresh("kernelbay", "new", "mine")
    fresh("pip", "install", "./mine")
    fresh("kernelbay", "check", "mine")


def test_the_oldest_versions_allowed_work(wheels, tmp_path):
    needs = needs_of("kernelbay") + needs_of("kernelbay-numba")
    oldest = [re.sub(r">=([\d.]+).*", r"==\1", need) for need in needs if not need.startswith("kernelbay")]
    assert all("==" in need for need in oldest), "every dependency states its lowest version"
    fresh = Environment(tmp_path)
    packages = wheels["kernelbay"], wheels["kernelbay-numba"]
    fresh("pip", "install", "--no-compile", *packages, *oldest, "pytest", "onnxruntime", "pillow")
    fresh.assert_runs_on("numba")
    fresh("pytest", "-p", "no:cacheprovider", *(ROOT / "tests" / name for name in ("core", "cli", "tuning")))

    # This backend comes last, since it changes which models are refused.
    onnx.save(parse(INVERSE), tmp_path / "inverse.onnx")
    assert "kernelbay-onnxruntime" in fresh("python", "-c", RUN_INVERSE)
    oldest_peer = [
        need.replace(">=", "==")
        for need in needs_of("kernelbay-onnxruntime")
        if need.startswith("onnxruntime")
    ]
    fresh("pip", "install", "--no-compile", wheels["kernelbay-onnxruntime"], *oldest_peer)
    assert json.loads(fresh("python", "-W", "error", "-c", RUN_INVERSE)) == [[-0.5, 0], [0, -0.25]]
    steps = json.loads(fresh("kernelbay", "explain", "inverse.onnx", "--json"))["steps"]
    assert [step["chosen"].partition("/")[0] for step in steps] == ["onnxruntime", "numba"]
    fresh.assert_runs_on("numba")
