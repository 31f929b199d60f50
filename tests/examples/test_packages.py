"""Packages as their authors and users meet them: built, installed by pip, discovered, and tested."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernelbay.cli import main

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "writing-a-backend.md").read_text("utf-8")
HAS_COMPILER = shutil.which("cc") is not None


def python(*arguments, site=None, cwd=None):
    path = os.pathsep.join(filter(None, [site and str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Source folders by backend: the examples, what `kernelbay new` writes, and the guide's code."""
    folder = tmp_path_factory.mktemp("packages")
    assert CliRunner().invoke(main, ["new", "brand-new", str(folder / "new")]).exit_code == 0
    for name, code in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', GUIDE, re.DOTALL | re.MULTILINE):
        (folder / "guide" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "guide" / name).write_text(code, "utf-8")
    examples = {"minimal": "minimal", "viterbi": "viterbi"} | ({"cgemm": "c_gemm"} if HAS_COMPILER else {})
    found = {backend: ROOT / "examples" / f"{name}_backend" for backend, name in examples.items()}
    return found | {"brand-new": folder / "new", "mine": folder / "guide"}


@pytest.fixture(scope="module")
def site(packages, tmp_path_factory):
    """A folder with all of them installed from their wheels, which the environment does not see."""
    site = tmp_path_factory.mktemp("site")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    python("-m", "pip", "install", *offline, "--target", site, *packages.values())
    return site


@pytest.fixture(scope="module")
def outcomes(packages, site):
    """One run of all their own tests."""
    folders = [folder / "tests" for folder in packages.values()]
    options = ["-c", os.devnull, "--rootdir", site, "-p", "no:cacheprovider", "-rA", "--tb=short"]
    return python("-m", "pytest", *options, *folders, site=site, cwd=site)


@pytest.mark.parametrize(
    "backend",
    [
        *("minimal", "viterbi", "brand-new", "mine"),
        pytest.param("cgemm", marks=pytest.mark.skipif(not HAS_COMPILER, reason="needs a C compiler")),
    ],
)
def test_a_package_installs_is_discovered_and_passes_its_tests(outcomes, backend):
    assert re.search(rf"^PASSED .*test_conformance\[{backend}/", outcomes, re.MULTILINE)
    assert "SKIPPED" not in outcomes


@pytest.mark.parametrize("command", re.findall(r"^kernelbay .*", GUIDE, re.MULTILINE))
def test_the_guides_commands(site, command, monkeypatch):
    monkeypatch.syspath_prepend(site)
    result = CliRunner().invoke(main, shlex.split(command)[1:])
    assert result.exit_code == 0, result.output
    assert "mine/Softmax/cpu/float32/plain/blocked" in result.stdout
