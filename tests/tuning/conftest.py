import pytest

import kernelbay
from kernelbay.devices.device import HOST
from kernelbay.tuning import timing
from tuning.rivals import Clock


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Makes a runtime as a new process would: with these plugins, on one cache folder and a fake clock."""
    monkeypatch.setattr(HOST, "time", Clock.time)
    monkeypatch.setattr(timing, "_wait_for_idle_threads", lambda: None)

    def make(*, tune=False, threads=2, cache_dir=tmp_path / "cache", **plugins):
        return kernelbay.Runtime(
            backends=[], threads=threads, tune=tune, cache_dir=cache_dir, plugins=plugins
        )

    return make
