"""The tutorial on fast kernels, the example that follows it, and the templates that hold compiled code."""

import json
import re
import shutil

import onnx
import pytest
from click.testing import CliRunner

from examples.installing import ROOT, install, python, run_their_tests, write_samples
from kernelbay.cli import main
from onnx_helpers import parse

pytestmark = pytest.mark.slow

TUTORIAL = (ROOT / "docs" / "fast-kernels.md").read_text("utf-8")
TEMPLATES = ["simd", "c"] if shutil.which("cc") else ["simd"]
RUN_DET = """
import json, sys
import numpy as np
import kernelbay
from kernelbay_numba.toolkit import compiled_routines

assert kernelbay.runtime.run("Det", [np.float32([[0, 2], [3, 1]])], backend="smalldet") == -6
imported = [name for name in ("numba", "simd_backend.routines") if name in sys.modules]
print(json.dumps([compiled_routines(), imported]))
"""
RUN_SAVED = """
import numpy as np
import kernelbay
from kernelbay_numba.toolkit import compiled_routines

model = kernelbay.runtime.load_saved("model.kbay")
for count in (1, 100):
    assert (model.run({"x": np.tile(np.float32([[0, 2], [3, 1]]), (count, 1, 1))})["y"] == -6).all()
print(model.explain().steps[0].choice.chosen.backend, len(compiled_routines()))
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    write_samples(TUTORIAL, folder / "quick")
    for template in TEMPLATES:
        command = ["new", f"new-{template}", str(folder / template), "--template", template]
        assert CliRunner().invoke(main, command).exit_code == 0
    new = {f"new-{template}": folder / template for template in TEMPLATES}
    return new | {"quick": folder / "quick", "smalldet": ROOT / "examples" / "simd_backend"}


@pytest.fixture(scope="module")
def site(packages, tmp_path_factory):
    return install(packages.values(), tmp_path_factory.mktemp("site"))


def test_each_package_installs_and_passes_the_kit(packages, site):
    outcomes = run_their_tests(packages.values(), site)
    for backend in packages:
        assert re.search(rf"^PASSED .*test_conformance\[{backend}/", outcomes, re.MULTILINE), backend
    assert "SKIPPED" not in outcomes


def test_the_tutorials_scripts_print_what_it_says(packages, site):
    assert python("unrolling.py", cwd=packages["quick"]).split() == ["8", "1"]
    listing = python("read_assembly.py", cwd=packages["quick"])
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", listing, re.MULTILINE)
    summing = next(body for _, body in loops if "vaddpd" in body)
    assert "vcvtps2pd" in summing and "vmulpd" in summing
    assert "%rsp" not in summing and "vmaskmovps" not in summing and "vmaskmovps" in listing


def test_a_second_process_compiles_nothing(site, tmp_path):
    first, second = (
        json.loads(python("-c", RUN_DET, site=site, KERNELBAY_CACHE_DIR=tmp_path)) for _ in range(2)
    )
    assert "simd_backend.routines:determinants" in first[0]
    assert second == [[], []]


def test_a_saved_model_holds_another_packages_code(site, tmp_path):
    onnx.save(parse("g (float[n, 2, 2] x) => (float[n] y) { y = Det(x) }"), tmp_path / "model.onnx")
    python("-m", "kernelbay", "save", "model.onnx", "-o", "model.kbay", site=site, cwd=tmp_path)
    printed = python(
        "-W", "error", "-c", RUN_SAVED, site=site, cwd=tmp_path, KERNELBAY_CACHE_DIR=tmp_path / "empty"
    )
    assert printed.split() == ["smalldet", "0"]
