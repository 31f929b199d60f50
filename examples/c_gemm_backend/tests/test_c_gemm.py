import c_gemm_backend
import numpy as np
import pytest

import kernelbay
from kernelbay import Op, Runtime

A, B, BIAS = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(9, 8), (8, 21), 21])


@pytest.mark.kernelbay_backend("cgemm")
def test_conformance(conformance):
    conformance.run()


def test_it_competes_with_numbas_gemm():
    choice = Runtime().tune("MatMul", [A, B])
    (kernel,) = (candidate for candidate in choice.candidates if candidate.backend == "numba")
    timed = {trial.record["fields"]["implementation"] for trial in kernel.trials if trial.seconds}
    assert timed >= {"c", "numba"}


def test_where_it_is_chosen_it_serves_gemm_with_its_bias(tmp_path):
    class Preferred:
        @kernelbay.hookimpl
        def kernelbay_delegates(self):
            return [delegate._replace(priority=200) for delegate in c_gemm_backend.kernelbay_delegates()]

    runtime, op = Runtime(cache_dir=tmp_path, plugins={"cgemm": Preferred()}), Op("Gemm", alpha=2.0)
    assert runtime.explain(op, [A, B, BIAS]).chosen.record.implementation == "c"
    np.testing.assert_allclose(runtime.run(op, [A, B, BIAS]), 2 * A @ B + BIAS, atol=1e-5)
