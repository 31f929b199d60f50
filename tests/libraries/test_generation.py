"""optimum's `generate`, which binds PyTorch's memory by address when it uses I/O binding."""

import numpy as np
import pytest

from hub import hub_file

pytestmark = pytest.mark.libraries

GPT2, WHISPER = "distilbert/distilgpt2", "openai/whisper-tiny"
GREEDY = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}


def exported(name, task, tmp_path_factory):
    from optimum.exporters.onnx import main_export

    hub_file(name, "model.safetensors")
    folder = tmp_path_factory.mktemp("exported")
    main_export(name, folder, task=task, do_validation=False)
    return folder


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return exported(GPT2, "text-generation-with-past", tmp_path_factory)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return exported(WHISPER, "automatic-speech-recognition-with-past", tmp_path_factory)


def assert_generate_alike(ours, theirs, **arguments):
    """With and without I/O binding, the tokens are ONNX Runtime's, and so are the logits at each step."""
    expected = theirs.generate(**arguments, **GREEDY)
    assert len(expected.logits) > 1, "the steps that read the cache must run too"
    for use_io_binding in (False, True):
        ours.use_io_binding = use_io_binding
        generated = ours.generate(**arguments, **GREEDY)
        assert generated.sequences.tolist() == expected.sequences.tolist()
        for logits, wanted in zip(generated.logits, expected.logits, strict=True):
            np.testing.assert_allclose(logits, wanted, rtol=0, atol=1e-4 * float(wanted.abs().max()))


def test_gpt2_continues_a_padded_batch(on_both, gpt2):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(gpt2, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = tokenizer(["The capital of France is", "Once"], padding=True, return_tensors="pt")
    ours, theirs = on_both(lambda: ORTModelForCausalLM.from_pretrained(gpt2))
    assert_generate_alike(ours, theirs, **prompts, max_new_tokens=6, pad_token_id=tokenizer.eos_token_id)


@pytest.mark.parametrize("use_merged", [True, False], ids=["one decoder", "two decoders"])
def test_whisper_transcribes(on_both, whisper, voice, use_merged):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import WhisperFeatureExtractor

    features = WhisperFeatureExtractor.from_pretrained(whisper)(
        voice, sampling_rate=16000, return_tensors="pt"
    )
    ours, theirs = on_both(lambda: ORTModelForSpeechSeq2Seq.from_pretrained(whisper, use_merged=use_merged))
    assert_generate_alike(ours, theirs, **features, language="en", min_new_tokens=4, max_new_tokens=4)
