import numpy as np
import pytest

from kernelbay import runtime


@pytest.mark.kernelbay_backend("smalldet")
def test_conformance(conformance):
    conformance.run()


def test_matrices_that_need_pivoting_or_are_singular():
    matrices = np.random.default_rng(0).integers(-1, 2, (5003, 4, 4)).astype(np.float32)
    got = runtime.run("Det", [matrices], backend="smalldet")
    np.testing.assert_allclose(got, np.linalg.det(matrices.astype(np.float64)), rtol=0, atol=1e-6)
