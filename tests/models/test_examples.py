"""The examples that export their model first."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch
EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def test_a_portrait_in_uniform_is_classified():
    from matplotlib.cbook import get_sample_data

    picture = get_sample_data("grace_hopper.jpg", asfileobj=False)
    assert "military uniform" in output_of("classify_image.py", picture)


@pytest.mark.parametrize("weights", ["float32", "float16", "int8"])
def test_a_question_is_answered(weights):
    output = output_of("generate_text.py", "What is the capital of France?", "--weights", weights)
    assert "Paris" in output and "tokens a second" in output
