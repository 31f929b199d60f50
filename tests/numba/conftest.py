import json
import os
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

from kernelbay import Runtime


@pytest.fixture(scope="session")
def runtime():
    return Runtime(backends=["numba"], threads=2)


@pytest.fixture
def agree(runtime):
    """`agree(op, *inputs)`: numba's kernel gives the reference's answer."""

    def check(op, *inputs, tolerance=0.0, on=runtime):
        with np.errstate(all="ignore"):
            expected = runtime.run(op, inputs, backend="ref")
        found = on.run(op, inputs, backend="numba")
        for ours, theirs in zip(*((r if isinstance(r, tuple) else [r]) for r in (found, expected))):
            if tolerance:
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)

    return check


@pytest.fixture(scope="session")
def python():
    """Run a script in a new process, and give the JSON that it prints."""

    def run(script, **environment):
        done = subprocess.run(
            [sys.executable, "-c", dedent(script)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "null")

    return run
