"""A runtime that needs no compiling, and a clock by which narrower arithmetic is always faster."""

from functools import cache

import numpy as np
import pytest

import kernelbay
from graph.helpers import plugin, strict_kernels
from kernelbay.quantization.building import WINOGRAD
from kernelbay.quantization.trials import Trial

SECONDS = {None: 1.0, "high": 0.5, "int8": 0.25, WINOGRAD: 0.2}


@kernelbay.kernel("MatMul", name="halves", dtypes=["float32"], precision="high", priority=200)
def in_halves(a, b):
    return np.matmul(a.astype(np.float16).astype(np.float32), b.astype(np.float16).astype(np.float32))


@pytest.fixture
def seconds(monkeypatch):
    """The time of a product at each precision, which a test may change."""
    table = dict(SECONDS)

    def by_product(trial, samples):
        return {product: table[trial.choice.get(product)] for product in trial._product_of.values()}

    monkeypatch.setattr(Trial, "seconds_by_product", by_product)
    monkeypatch.setattr(
        Trial, "whole_seconds", lambda trial, samples: {None: sum(by_product(trial, samples).values())}
    )
    return table


@cache
def _runtime(precision="highest"):
    plugins = {"strict": plugin(*strict_kernels()), "halves": plugin(in_halves)}
    return kernelbay.Runtime(backends=[], plugins=plugins, precision=precision)


@pytest.fixture
def make_runtime(seconds):
    return _runtime


@pytest.fixture
def runtime(make_runtime):
    return make_runtime()
