"""Folded constants: shared while something uses them, and freed at once when nothing does."""

import gc
import weakref

import numpy as np
import pytest

from graph.helpers import REFERENCE, model_of
from kernelbay import Op
from kernelbay.graph.weights import WeightStore
from kernelbay.loading.loader import read_model, runnable
from kernelbay.tensors import CHANNELS_LAST, Spec
from kernelbay.tracing.constants import Constants, _identities, known
from kernelbay.tracing.dataflow import Value
from kernelbay.tracing.tracer import Tracer

W = np.arange(40_000, dtype=np.float32).reshape(200, 200)


@pytest.fixture(autouse=True)
def without_gc():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def folds():
    return []


@pytest.fixture
def constants(folds):
    def run(op, inputs):
        folds.append(op.name)
        return REFERENCE.run(op, inputs)

    return Constants(run)


def tracer_on(constants):
    return Tracer(REFERENCE.registry.catalog, constants, ())


def test_a_result_in_use_is_found_again_through_a_chain_of_folds(constants, folds):
    def fold():
        tracer = tracer_on(constants)
        return tracer.emit("Abs", tracer.emit("Neg", tracer.emit("Transpose", tracer.emit("Sqrt", known(W)))))

    array = fold().constant
    assert fold().constant is array and folds == ["Sqrt", "Neg", "Abs"]
    np.testing.assert_array_equal(array, np.sqrt(W).T)


def test_an_output_in_use_keeps_its_identity_when_its_sibling_has_gone(constants):
    split = Op("Split", axis=1, num_outputs=2, outputs=2)
    second = tracer_on(constants).emit(split, known(W))[1]
    assert tracer_on(constants).emit(split, known(W))[1].key == second.key


@pytest.mark.parametrize("length", [100, 100_000])
def test_what_was_folded_for_one_size_goes_with_its_trace(constants, length):
    tracer = tracer_on(constants)
    x = Value(Spec((tracer.symbols.variable(3), 1), W.dtype))
    steps = tracer.emit("Range", np.float32(0), np.float32(length), np.float32(1))
    table = tracer.emit("Sin", steps)
    moved = constants.in_layout(tracer.emit("Reshape", table, [1, 4, 5, -1]), CHANNELS_LAST)
    literal = tracer.emit("Mul", x, np.ones(length, np.float32)).producer.inputs[1]
    tracer.flow.export("y", tracer.emit("Add", x, table))
    watched = [weakref.ref(value.constant) for value in (steps, table, moved, literal)]
    watched.append(weakref.ref(tracer.symbols))
    del tracer, x, steps, table, moved, literal
    assert [ref() for ref in watched] == [None] * 5


def test_a_key_never_comes_to_stand_for_another_array():
    assert len({known(np.full(100, number)).key for number in range(50)}) == 50


def test_the_files_of_dropped_constants_are_given_back():
    store, block = WeightStore(), np.zeros(2**20, np.float32)
    lasting = store.keep(W)
    for _ in range(24):
        store.keep(block)
    assert sum(map(len, store._mappings)) <= 32 * 2**20
    np.testing.assert_array_equal(lasting, W)


def test_loading_makes_no_reference_cycle():
    proto = model_of(
        """g (float[200,200] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (r) { r = Add(x, w) },
                   else_branch = e () => (r) { r = Neg(x) }> }""",
        w=W,
    )
    catalog = REFERENCE.registry.catalog
    runnable(read_model(proto, lambda: catalog)[0], catalog)
    gc.collect()
    runnable(read_model(proto.SerializeToString(), lambda: catalog)[0], catalog)
    assert gc.collect() == 0


@pytest.mark.slow
def test_a_model_keeps_a_bounded_number_of_constants_folded_from_sizes():
    """An odd scale gives each length a trace of its own, with fixed sizes after it."""
    proto = model_of(
        """g (float[2,n] x) => (y) { wide = Resize(x, , scales)  n = Shape<start=1>(wide)
        shape = Concat<axis=0>(n, columns)  table = Resize(w, , , shape)  y = MatMul(wide, table) }""",
        scales=np.float32([1, 1.37]),
        columns=[200],
        w=W,
    )
    model, others, counts = REFERENCE.load(proto), len(_identities), []
    for length in range(100, 400):
        model.run({"x": np.ones((2, length), np.float32)})
        counts.append(len(_identities) - others)
    assert counts[10] >= 10 and max(counts[200:]) <= max(counts[:200]) < 200
    del model
    assert len(_identities) <= others
