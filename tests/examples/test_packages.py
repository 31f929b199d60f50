"""Packages as their authors and users meet them: built, installed by pip, discovered, and tested."""

import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from examples.installing import ROOT, install, run_their_tests, write_samples
from kernelbay.cli import main

GUIDE = (ROOT / "docs" / "writing-a-backend.md").read_text("utf-8")
HAS_COMPILER = shutil.which("cc") is not None


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Source folders by backend: the examples, what `kernelbay new` writes, and the guide's code."""
    folder = tmp_path_factory.mktemp("packages")
    assert CliRunner().invoke(main, ["new", "brand-new", str(folder / "new")]).exit_code == 0
    write_samples(GUIDE, folder / "guide")
    examples = {"minimal": "minimal", "viterbi": "viterbi"} | ({"cgemm": "c_gemm"} if HAS_COMPILER else {})
    found = {backend: ROOT / "examples" / f"{name}_backend" for backend, name in examples.items()}
    return found | {"brand-new": folder / "new", "mine": folder / "guide"}


@pytest.fixture(scope="module")
def site(packages, tmp_path_factory):
    """A folder with all of them installed from their wheels, which the environment does not see."""
    return install(packages.values(), tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def outcomes(packages, site):
    return run_their_tests(packages.values(), site)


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
