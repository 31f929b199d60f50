import pytest

import kernelbay
from groups.toy import plugin


@pytest.fixture
def start(tmp_path):
    """Makes a runtime as a new process would: on one cache folder, with the reference and these compilers."""

    def make(*, tune=False, precision="highest", backends=(), **compilers):
        plugins = {name: plugin(compiler) for name, compiler in compilers.items()}
        return kernelbay.Runtime(
            backends=list(backends),
            threads=2,
            tune=tune,
            cache_dir=tmp_path / "cache",
            precision=precision,
            plugins=plugins,
        )

    return make
