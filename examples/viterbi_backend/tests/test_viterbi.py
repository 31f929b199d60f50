from itertools import pairwise, product

import numpy as np
import onnx.parser
import pytest

from kernelbay import Op, Runtime, runtime

VITERBI = Op("Viterbi", domain="com.example")
EMISSIONS = np.random.default_rng(0).standard_normal((2, 5, 3), np.float32)
TRANSITIONS = np.random.default_rng(1).standard_normal((3, 3), np.float32)


def best_of_all_paths(emissions):
    def score(path):
        return emissions[range(5), path].sum() + sum(TRANSITIONS[i, j] for i, j in pairwise(path))

    return max((score(path), list(path)) for path in product(range(3), repeat=5))


SCORES, TAGS = map(list, zip(*map(best_of_all_paths, EMISSIONS)))


@pytest.mark.kernelbay_backend("viterbi", dtypes=["float32"], largest=2**14)
def test_conformance(conformance):
    conformance.run()


@pytest.mark.parametrize("backend", ["ref", "viterbi"])
def test_it_finds_the_best_path(backend):
    tags, scores = runtime.run(VITERBI, [EMISSIONS, TRANSITIONS], backend=backend)
    assert tags.tolist() == TAGS
    assert scores == pytest.approx(SCORES)


def test_it_runs_from_a_models_custom_domain(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "com.example": 1]>
        tagger (float[batch, steps, 3] logits, float[3, 3] transitions) => (int64[batch, steps] tags) {
            emissions = LogSoftmax(logits)
            tags = com.example.Viterbi(emissions, transitions)
        }""")
    onnx.save(model, tmp_path / "tagger.onnx")
    outputs = runtime.load(tmp_path / "tagger.onnx").run({"logits": EMISSIONS, "transitions": TRANSITIONS})
    assert outputs["tags"].tolist() == TAGS


def test_its_record_is_stored(tmp_path):
    tuned = Runtime(cache_dir=tmp_path).tune(VITERBI, [EMISSIONS, TRANSITIONS])
    (ours,) = (candidate for candidate in tuned.candidates if candidate.backend == "viterbi")
    assert {trial.record["fields"]["by_rows"] for trial in ours.trials if trial.seconds} == {True, False}
    later = Runtime(cache_dir=tmp_path).explain(VITERBI, [EMISSIONS, TRANSITIONS])
    assert (later.source, later.chosen.record) == ("stored record", tuned.chosen.record)
