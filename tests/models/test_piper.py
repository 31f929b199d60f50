"""A Piper voice, directly and through the unmodified piper-tts library."""

import numpy as np
import pytest

import kernelbay
from hub import hub_file
from kernelbay.onnx import InferenceSession, replace_onnxruntime
from onnx_helpers import assert_agrees

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@pytest.fixture(scope="module")
def path():
    hub_file("rhasspy/piper-voices", f"{VOICE}.json")
    return hub_file("rhasspy/piper-voices", VOICE)


@pytest.mark.slow
def test_without_noise_it_agrees_with_onnx_runtime(path):
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    feeds = {"input": phonemes, "input_lengths": np.array([15]), "scales": np.array([0, 1, 0], np.float32)}
    assert_agrees(kernelbay.runtime, path, feeds, 1e-4)


@pytest.mark.torch
def test_the_library_speaks_the_same(path):
    from piper import PiperVoice, SynthesisConfig

    def speak(voice, **settings):
        (sentence,) = voice.synthesize("Kernels arrive as packages.", SynthesisConfig(**settings))
        return sentence.audio_float_array

    with replace_onnxruntime():
        ours = PiperVoice.load(path)
    theirs = PiperVoice.load(path)
    assert isinstance(ours.session, InferenceSession) and not isinstance(theirs.session, InferenceSession)
    expected = speak(theirs, noise_scale=0, noise_w_scale=0)
    np.testing.assert_allclose(speak(ours, noise_scale=0, noise_w_scale=0), expected, atol=1e-3)
    noisy = speak(ours)
    assert 0.6 < noisy.size / expected.size < 1.6 and 0.5 < noisy.std() / expected.std() < 2
