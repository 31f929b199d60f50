"""Other libraries, unmodified, on Kernelbay and on ONNX Runtime. `make libraries` runs these tests.

Each test imports its library itself, since the other environments collect this folder too.
"""

import numpy as np
import pytest

from kernelbay.onnx import replace_onnxruntime


@pytest.fixture
def on_both():
    """Builds a library's object twice: with all of its sessions on Kernelbay, and on ONNX Runtime.

    The replacement is strict, so that no test passes by comparing ONNX Runtime with itself.
    """

    def build_twice(build):
        with replace_onnxruntime(strict=True) as replacement:
            ours = build()
        assert replacement.sessions
        return ours, build()

    return build_twice


@pytest.fixture(scope="session")
def voice():
    """Three seconds at 16 kHz: quiet, then a second and a half of made-up syllables, then quiet."""
    time = np.arange(48000) / 16000
    pitch = 130 + 25 * np.sin(2 * np.pi * 1.3 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / 16000
    formants = [550 + 200 * np.sin(2 * np.pi * 3 * time), 1500 + 450 * np.cos(2 * np.pi * 2.2 * time), 2600]
    sound = np.zeros_like(time)
    for harmonic in range(1, 30):
        loudness = sum(1 / (1 + ((harmonic * pitch - formant) / 90) ** 2) for formant in formants)
        sound += loudness * np.sin(harmonic * phase) / harmonic
    syllables = np.where((time > 0.75) & (time < 2.25), 0.6 + 0.4 * np.sin(2 * np.pi * 4 * time), 0)
    noise = np.random.default_rng(0).normal(0, 1e-3, time.size)
    return (sound * syllables + noise).astype(np.float32)
