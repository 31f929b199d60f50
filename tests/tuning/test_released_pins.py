"""Pins that release 0.1.0 saved, for graphs that are now planned in another way."""

import json
import pickle
from pathlib import Path

import onnx
import pytest

from graph.helpers import assert_matches_reference
from kernelbay import ArgumentError, KernelbayWarning, NoKernelError, Runtime, __version__
from kernelbay.planning.pins import pins_of
from kernelbay.planning.renumbering import renumbered

pytestmark = pytest.mark.filterwarnings("error::kernelbay.KernelbayWarning")

CASES = json.loads((Path(__file__).parent / "released" / "0.1.0" / "pinned_graphs.json").read_text())
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
RUNTIME = Runtime(["numba", "ref"])


def load(case, folder, **changes):
    path = folder / "old.json"
    path.write_text(json.dumps(CASES[case]["pins"] | changes))
    return RUNTIME.load(onnx.parser.parse_model(f"{HEADER} {CASES[case]['graph']}"), pins=path)


def kernels_of(model):
    return pins_of(model.explain().steps)


@pytest.mark.parametrize("case", [case for case in CASES if case != "withdrawn fusion"])
def test_every_step_runs_on_its_pinned_kernel(case, tmp_path):
    model = load(case, tmp_path)
    assert list(kernels_of(model).values()) == list(CASES[case]["pins"]["kernels"].values())
    assert_matches_reference(model, model.sample_feeds())

    model.save_pins(tmp_path / "new.json")
    assert kernels_of(load(case, tmp_path, **json.loads((tmp_path / "new.json").read_text()))) == kernels_of(
        model
    )


def test_a_step_that_no_longer_forms_warns_once_and_the_other_pins_hold(tmp_path):
    model = load("withdrawn fusion", tmp_path)
    with pytest.warns(KernelbayWarning, match="'y' to numba/Clip.*save_pins again"):
        assert kernels_of(model)["q"] == CASES["withdrawn fusion"]["pins"]["kernels"]["q"]
    assert_matches_reference(model, model.sample_feeds())

    with pytest.warns(KernelbayWarning):  # Saving plans again.
        model.save(tmp_path / "model.kbay")
    for copy in (pickle.loads(pickle.dumps(model)), RUNTIME.load_saved(tmp_path / "model.kbay")):
        with pytest.warns(KernelbayWarning, match="'y' to numba/Clip"):
            assert kernels_of(copy) == kernels_of(model)


def test_the_same_pins_from_this_release_raise(tmp_path):
    with pytest.raises(NoKernelError, match="pinned to 'y'"):
        load("withdrawn fusion", tmp_path, release=__version__).explain()


def test_a_tensor_that_a_lowering_no_longer_makes_warns_but_one_of_another_model_raises(tmp_path):
    kernel = "ref/Neg/cpu/float32/plain/numpy"
    node = next(iter(CASES["lowered nodes"]["pins"]["kernels"])).partition("::")[0]
    with pytest.warns(KernelbayWarning, match="::Neg7"):
        load("lowered nodes", tmp_path, kernels={f"{node}::Neg7": kernel})
    with pytest.raises(ArgumentError, match="no node of this model gives"):
        load("lowered nodes", tmp_path, kernels={"stranger::Neg7": kernel})


def test_the_tensors_of_a_lowered_node_are_matched_by_their_common_shift():
    today = ["n::MatMul4", "n::Add5", "n::Add7", "n::Softmax8", "n::Add9"]
    assert renumbered(["n::Add5", "n::Softmax6", "n::Less7", "y"], today) == {
        "n::Add5": "n::Add7",
        "n::Softmax6": "n::Softmax8",
        "n::Less7": None,
    }
