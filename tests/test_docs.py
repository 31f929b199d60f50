"""The pages whose samples no test of their own subject runs."""

import re
import runpy
from pathlib import Path

import onnx
import pytest

from graph.helpers import model_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_samples(page):
    samples, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL), {}
    exec("\n".join(samples), names)
    return names


def test_the_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("g (float[1, 3, 32, 32] x) => (float[1, 3, 32, 32] y) { y = Neg(x) }"), "model.onnx")
    assert (run_samples("README.md")["outputs"]["y"] == -1).all()
    assert run_samples("docs/plans.md")["double_negation"].name == "double_negation"
    assert run_samples("docs/precision.md")["small"].weights == "bfloat16"


def test_the_table_of_operators_is_current():
    script = runpy.run_path(ROOT / "docs" / "list_operators.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run docs/list_operators.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
