"""The pages whose samples no test of their own subject runs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from hub import hub_file

ROOT = Path(__file__).parents[1]


def samples_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))


def run_samples(page):
    names = {}
    exec(samples_of(page), names)
    return names


def test_the_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_samples("docs/plans.md")["double_negation"].name == "double_negation"
    assert run_samples("docs/streams.md")["resumed"].position == 8
    assert run_samples("docs/precision.md")["small"].weights == "bfloat16"


def test_the_readme_prints_what_it_says(capsys):
    for filename in ("onnx/model.onnx", "tokenizer.json"):
        hub_file("Xenova/all-MiniLM-L6-v2", filename)
    assert (run_samples("README.md")["y"] == 384).all()
    similarities = capsys.readouterr().out.splitlines()[0]
    assert f"# {similarities}\n" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.slow
def test_a_contributor_can_read_a_kernels_assembly(tmp_path):
    """It needs a process of its own, in which nothing has been compiled yet."""
    subprocess.run([sys.executable, "-c", samples_of("CONTRIBUTING.md")], cwd=tmp_path, check=True)
    listings = [path.read_text() for path in tmp_path.glob("*.s")]
    assert listings and all("entry:" in listing for listing in listings)


def test_the_table_of_operators_is_current():
    script = runpy.run_path(ROOT / "docs" / "list_operators.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run docs/list_operators.py"
