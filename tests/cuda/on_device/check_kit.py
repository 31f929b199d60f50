"""Every kernel through the conformance kit."""

from dataclasses import replace

import pytest

from cuda_device import IS_REAL, gpu, simulating
from kernelbay.testing import LARGEST

# The simulator runs each thread as Python, and the mock runs them one after another.
LARGEST_HERE = LARGEST if IS_REAL else 250 if simulating() else 20_000


@pytest.mark.kernelbay_backend("cuda", runtime=gpu, largest=LARGEST_HERE, every=7, dtypes=["float32", "bool"])
def test_a_sample_of_the_kit(conformance):
    conformance.run()


@pytest.mark.slow
@pytest.mark.kernelbay_backend("cuda", runtime=gpu, largest=LARGEST_HERE)
def test_the_whole_kit(conformance):
    if IS_REAL:
        conformance.run()
        return
    # Without a GPU a product takes most of a minute, and a kernel's code is the same for each dtype.
    first, *others = conformance.entries
    replace(conformance, entries=[first]).run()
    if others:
        replace(conformance, entries=others, every=7).run()
