import numpy as np
import pytest

from kernelbay import Op, Runtime


@pytest.mark.kernelbay_backend("minimal")
def test_conformance(conformance):
    conformance.run()


def test_it_replaces_the_reference_for_its_dtype():
    runtime, op, x = Runtime(["minimal"]), Op("LeakyRelu", alpha=0.5), np.array([-2, 3], np.float32)
    assert runtime.run(op, [x]).tolist() == [-1, 3]
    assert runtime.explain(op, [x]).chosen.backend == "minimal"
    assert runtime.explain(op, [x.astype(np.float64)]).chosen.backend == "ref"
