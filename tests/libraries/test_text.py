"""sentence-transformers, fastembed and Magika."""

from pathlib import Path

import numpy as np
import pytest

from hub import hub_file

pytestmark = pytest.mark.libraries

SENTENCES = ["Kernels arrive as packages.", "A cat sat on the mat all afternoon, and then left.", "Hello"]


def test_sentence_transformers_embeds(on_both):
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    hub_file(name, "model.safetensors")
    ours, theirs = on_both(lambda: SentenceTransformer(name, backend="onnx"))
    for sentences in (SENTENCES, SENTENCES[:1]):
        np.testing.assert_allclose(ours.encode(sentences), theirs.encode(sentences), atol=1e-5)


def test_sentence_transformers_reranks(on_both):
    from sentence_transformers import CrossEncoder

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    hub_file(name, "model.safetensors")
    ours, theirs = on_both(lambda: CrossEncoder(name, backend="onnx"))
    pairs = [("Where did the cat sit?", sentence) for sentence in SENTENCES]
    scores = ours.predict(pairs)
    np.testing.assert_allclose(scores, theirs.predict(pairs), atol=1e-4)
    assert scores.argmax() == 1


def test_fastembed_embeds(on_both):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    for file in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        hub_file(name, file)
    folder = str(Path(hub_file(name, "config.json")).parent)
    TextEmbedding.add_custom_model(
        name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384
    )
    ours, theirs = on_both(lambda: TextEmbedding(name, specific_model_path=folder))
    np.testing.assert_allclose(list(ours.embed(SENTENCES)), list(theirs.embed(SENTENCES)), atol=1e-5)


def test_magika_tells_kinds_of_file(on_both):
    from magika import Magika

    ours, theirs = on_both(Magika)
    root = Path(__file__).parents[2]
    paths = [Path(__file__), root / "pyproject.toml", root / "README.md"]
    results, expected = ours.identify_paths(paths), theirs.identify_paths(paths)
    assert [result.output.label for result in results] == [result.output.label for result in expected]
    assert results[0].output.label == "python"
    np.testing.assert_allclose([r.score for r in results], [r.score for r in expected], atol=1e-4)
