"""The limits on a model, and the work that a large one within them takes to load."""

import cProfile
import json
import os
import pstats
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_helpers import parse


@pytest.fixture(scope="module")
def outcomes():
    pytest.importorskip("resource")
    program = [sys.executable, Path(__file__).with_name("oversized.py")]
    # OpenBLAS reserves memory for each core, which would count against the cap.
    return json.loads(subprocess.check_output(program, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("branches at the limit", "[-2.]"),
        ("calls at the limit", "[-2.]"),
        ("deep branches", "limit of 30 levels"),
        ("deep branches in a file", "limit of 30 levels"),
        ("deep calls", "limit of 30 levels"),
        ("calls that multiply", "limit of 500,000 nodes"),
        ("constants that multiply", "limit of 1 GiB"),
        ("many nodes", "limit of 500,000 nodes"),
        ("a huge constant", "tensor 'w' is float32[1099511627776,1099511627776], past the limit of 64 GiB"),
        ("a large constant with no data", "tensor 'w' does not hold what it declares"),
        ("a constant with many axes", "tensor 'w' has 100000 axes"),
        ("a huge sparse constant", "limit of 64 GiB"),
        ("a sparse constant past the memory", "does not fit in memory"),
        ("a huge result", "Expand (node 'Expand'): the result is float32[1048576,1048576], past the limit"),
    ],
)
def test_under_a_cap_on_memory_and_time(outcomes, name, outcome):
    assert outcome in outcomes[name]


STEPS = {
    "plain": "t{1} = Add(t{0}, x)",
    "lowered": "t{1} = com.microsoft.BiasGelu(t{0}, x)",
    "branching": "t{1} = If(c) <then_branch=a () => (r) {{ r = Neg(t{0}) }}, else_branch=b () => (x) {{}}>",
}


@pytest.mark.parametrize("kind", STEPS)
def test_the_calls_made_in_loading_grow_linearly(ref, kind):
    def calls(count):
        nodes = "\n".join(STEPS[kind].format(k, k + 1) for k in reversed(range(count)))
        model = parse(f"g (float[1] x, float[1] t0, bool c) => (t{count}) {{ {nodes} }}").SerializeToString()
        with cProfile.Profile() as profile:
            ref.load(model)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(1000) < 10.5 * calls(100)
