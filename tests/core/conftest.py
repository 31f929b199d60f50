import pytest

import kernelbay


def _plugin(**offers):
    def hook(offer):
        return staticmethod(kernelbay.hookimpl(lambda: offer))

    return type("Plugin", (), {f"kernelbay_{name}": hook(offer) for name, offer in offers.items()})()


@pytest.fixture
def plugin():
    """`plugin(kernels=[...], delegates=[...])`: an object with those hooks."""
    return _plugin


@pytest.fixture
def runtime_with():
    """A runtime with the reference and one backend, "mine", that offers these kernels."""

    def make(*kernels, threads=2, **offers):
        mine = _plugin(kernels=kernels, **offers)
        return kernelbay.Runtime(backends=["mine"], threads=threads, plugins={"mine": mine})

    return make


@pytest.fixture(scope="session")
def ref():
    return kernelbay.Runtime(backends=["ref"])
