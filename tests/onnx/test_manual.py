import re
from pathlib import Path

import numpy as np
import pytest

from kernelbay import Op, limits

PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(.*)` \| `(.*)` \| `(\[.*)` \|$", PAGE, re.MULTILINE)


def test_the_samples_run():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    assert names["outputs"]["y"].tolist() == [[9, 9, 9]] * 2 and ROWS


@pytest.mark.parametrize(("numpy", "op", "inputs"), ROWS)
def test_the_table_of_numpys_names(ref, numpy, op, inputs):
    names = {
        "np": np,
        "Op": Op,
        "x": np.float32([[3, 0, 5], [4, 3, 1]]),
        "y": np.float32([[2, 1, 5], [1, 4, 2]]),
    }
    got, expected = ref.run(eval(op, names), eval(inputs, names)), eval(numpy, names)
    np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=1e-6, strict=True)


def test_the_stated_limits_are_the_real_ones():
    sizes = [f"{limit >> 30} GiB" for limit in (limits.MAX_INLINED_BYTES, limits.MAX_TENSOR_BYTES)]
    assert all(
        f"| {stated} |" in PAGE for stated in [f"{limits.MAX_DEPTH} levels", f"{limits.MAX_NODES:,}", *sizes]
    )
