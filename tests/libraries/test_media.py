"""RapidOCR, Silero VAD and onnx-asr, whose models come with them."""

import numpy as np
import pytest

pytestmark = pytest.mark.libraries


def test_rapidocr_reads_a_picture(on_both):
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    lines = ["Kernels arrive", "as packages"]
    picture = Image.new("RGB", (320, 128), "white")
    ImageDraw.Draw(picture).multiline_text((16, 16), "\n".join(lines), "black", font_size=36, spacing=16)
    # It makes its sessions at the first picture, and by default it enlarges a small one.
    ours, theirs = on_both(lambda: RapidOCR(params={"Det.limit_side_len": 128})(picture))
    assert list(ours.txts) == list(theirs.txts) == lines
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-3)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_vad_finds_speech(on_both, voice, rate):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.from_numpy(voice[:: 16000 // rate].copy())
    ours, theirs = on_both(lambda: load_silero_vad(onnx=True))
    np.testing.assert_allclose(ours.audio_forward(audio, rate), theirs.audio_forward(audio, rate), atol=1e-4)
    found = get_speech_timestamps(audio, ours, sampling_rate=rate)
    assert found and found == get_speech_timestamps(audio, theirs, sampling_rate=rate)


def test_onnx_asr_computes_its_features(on_both, voice):
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor

    ours, theirs = on_both(lambda: OnnxPreprocessor("nemo80", {}))
    lengths = np.int64([voice.size])
    for result, expected in zip(ours(voice[None], lengths), theirs(voice[None], lengths), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-3)
