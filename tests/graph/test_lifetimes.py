"""What a model holds, what a tuning takes from it, and that dropping it frees all at once."""

import gc
import tracemalloc
import weakref
from dataclasses import fields

import numpy as np
import pytest

import kernelbay
from graph.helpers import assert_matches_reference, model_of, plans_of, plugin
from kernelbay import OutOfMemoryError, OutOfRangeError, Runtime
from kernelbay.execution.arenas import Arenas
from kernelbay.execution.binding import Binder
from kernelbay.execution.executor import Executor
from kernelbay.execution.stage import MOST_PLANS
from onnx_helpers import floats


class Packing(kernelbay.Kernel):
    """A MatMul that logs its life cycle, and keeps a weak reference to each pack."""

    op = "MatMul"
    priority = 200

    def __init__(self):
        self.packs = []
        self.reshapes = 0

    def prepare(self, call, record, context):
        if call.input(1).value is None:
            return None
        pack = call.input(1).value.copy()
        self.packs.append(weakref.ref(pack))
        return pack

    def reshape(self, call, prepared, record, context):
        self.reshapes += 1
        return prepared

    def run(self, launch, inputs, outputs, context):
        np.matmul(inputs[0], inputs[1] if launch is None else launch, out=outputs[0])

    def living_packs(self):
        return sum(pack() is not None for pack in self.packs)


@pytest.fixture
def no_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def packing():
    return Packing()


@pytest.fixture
def runtime(packing, tmp_path):
    return Runtime([], threads=1, cache_dir=tmp_path, plugins={"mine": plugin(packing)})


LAYER = "g (float[rows, 24] x) => (y) { [product] y = MatMul(x, w) }"
STAGES = """g (float[rows, 24] x) => (y, found, picked) {
    t = Transpose(w)
    a = MatMul(x, t)
    found = NonZero(a)
    index = Cast<to = 7>(x)
    picked = Gather(w, index)
    yes = Constant<value = bool {1}>()
    y = If(yes) <then_branch = t () => (b) { b = MatMul(a, w) }, else_branch = e () => (c) { c = Neg(a) }>
}"""


def fail_once(model, feeds):
    with pytest.raises(OutOfRangeError):
        model.run({"x": feeds["x"] + 1000})


@pytest.mark.parametrize(
    "use",
    [
        lambda model, feeds: [model.run(feeds) for _ in range(3)],
        lambda model, feeds: model.run(feeds, should_stop=lambda: False),
        lambda model, feeds: model.explain(feeds),
        lambda model, feeds: model.profile(feeds, repeats=1),
        lambda model, feeds: model.verify(feeds),
        lambda model, feeds: model.tune(feeds, budget=0.05),
        fail_once,
    ],
    ids=["run", "stoppable", "explain", "profile", "verify", "tune", "failure"],
)
def test_a_dropped_model_is_freed_without_a_collection(runtime, packing, no_collection, use):
    model = runtime.load(model_of(STAGES, w=floats(24, 24)))
    use(model, {"x": floats(3, 24)})
    weights = weakref.ref(model.graph.constants["w"])
    assert packing.living_packs()
    del model
    assert weights() is None
    assert packing.living_packs() == 0


def test_loading_and_dropping_native_models_takes_no_more_memory_each_time(no_collection):
    runtime = Runtime(threads=2)
    source = model_of("g (float[rows, 120] x) => (y) { a = MatMul(x, w)  y = Relu(a) }", w=floats(120, 120))

    def load_and_run():
        model = runtime.load(source)
        for rows in (200, 200, 300):
            model.run({"x": floats(rows, 120)})

    load_and_run()
    tracemalloc.start()
    for _ in range(10):
        load_and_run()
    # Python's free lists of small tuples fill up meanwhile, so only the arrays' memory is counted.
    arrays = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    )
    tracemalloc.stop()
    assert sum(trace.size for trace in arrays.traces) == 0


def test_tuning_something_else_costs_a_model_neither_its_plans_nor_its_packs(runtime, packing):
    model = runtime.load(model_of(LAYER, w=floats(24, 24)))
    feeds = {"x": floats(3, 24)}
    model.run(feeds)
    (before,) = plans_of(model)
    runtime.tune("MatMul", [floats(64, 64), floats(64, 64)], budget=0.05)
    runtime.tune("Relu", [floats(3, 24)], budget=0.05)
    assert_matches_reference(model, feeds)
    assert plans_of(model) == [before]
    assert_matches_reference(model, {"x": floats(7, 24)})
    assert len(packing.packs) == 1


def test_a_tuning_of_its_own_call_reaches_a_model_that_has_run(packing, tmp_path):
    wrong = kernelbay.kernel("MatMul", name="wrong", priority=300)(lambda a, b: a @ b + 1)
    runtime = Runtime([], threads=1, cache_dir=tmp_path, plugins={"mine": plugin(packing, wrong)})
    weights, x = floats(24, 24), floats(3, 24)
    model = runtime.load(model_of(LAYER, w=weights))
    for _ in range(2):
        np.testing.assert_allclose(model.run({"x": x})["y"], x @ weights + 1, atol=1e-4)
    runtime.tune("MatMul", [floats(64, 64), floats(64, 64)], budget=0.05)
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ weights, atol=1e-4)


def test_a_plan_is_data_that_runs_without_its_model(no_collection):
    runtime = Runtime(threads=2)
    weights, x = floats(24, 3), floats(3, 24)
    model = runtime.load(model_of("g (float[3, 24] x) => (y) { a = MatMul(x, w)  y = Det(a) }", w=weights))
    model.run({"x": x})
    plan = plans_of(model)[0].executor.plan
    resources = weakref.ref(model._resources)
    del model
    assert resources() is None
    assert not any(callable(getattr(plan, field.name)) for field in fields(plan))

    dispatcher = Runtime(threads=1).dispatcher
    executor = Executor(plan, Binder(dispatcher).bind(plan), dispatcher.context("cpu"), Arenas())
    np.testing.assert_allclose(executor.run([x])["y"], np.linalg.det(x @ weights), rtol=1e-5)


def no_memory(*arguments, **keywords):
    raise MemoryError("Unable to allocate 1 TiB")


@pytest.mark.parametrize("op", ["Relu", "NonZero"])
def test_a_kernel_that_runs_out_of_memory_names_its_node(op):
    runtime = Runtime([], plugins={"mine": plugin(kernelbay.kernel(op)(no_memory))})
    model = runtime.load(model_of(f"g (float[3] x) => (y) {{ [greedy] y = {op}(x) }}"))
    with pytest.raises(OutOfMemoryError, match=rf"{op} \(node 'greedy'\): out of memory: Unable") as caught:
        model.run({"x": floats(3)})
    assert isinstance(caught.value, MemoryError)
    with pytest.raises(OutOfMemoryError, match=f"{op}: out of memory"):
        runtime.run(op, [floats(3)])


@pytest.mark.parametrize("allocator", ["executor.empty", "arenas.weight_memory"])
def test_memory_that_cannot_be_had_names_the_node_that_wants_most(runtime, monkeypatch, allocator):
    source = "g (float[9, 1] x) => (y) { t = Transpose(x)  [outer] a = Add(x, t)  [sum] y = ReduceSum(a) }"
    model = runtime.load(model_of(source))
    with monkeypatch.context() as patched:
        patched.setattr(f"kernelbay.execution.{allocator}", no_memory)
        with pytest.raises(OutOfMemoryError, match=r"Add \(node 'outer'\): out of memory: .*float32\[9,9\]"):
            model.run({"x": floats(9, 1)})
    assert_matches_reference(model, {"x": floats(9, 1)})


def test_packing_that_runs_out_of_memory_names_its_node(runtime, packing):
    packing.prepare = no_memory
    with pytest.raises(OutOfMemoryError, match=r"MatMul \(node 'product'\)"):
        runtime.load(model_of(LAYER, w=floats(24, 24))).run({"x": floats(3, 24)})


class TileWithPackedRepeats(kernelbay.Kernel):
    """A static input has a value, so `prepare` may pack it."""

    op = "Tile"
    priority = 200

    def __init__(self):
        self.packs = []

    def prepare(self, call, record, context):
        pack = call.input(1).value.copy()
        self.packs.append(weakref.ref(pack))
        return pack

    def run(self, launch, inputs, outputs, context):
        outputs[0][...] = np.tile(inputs[0], launch)


@pytest.mark.parametrize("repeats", ["Identity(counts)", "Shape(sized)"])
def test_a_static_input_that_changes_between_runs_is_packed_again(repeats):
    tile = TileWithPackedRepeats()
    graph = f"g (float[2] x, int64[1] counts, float[n] sized) => (y) {{ r = {repeats}  y = Tile(x, r) }}"
    model = Runtime([], plugins={"mine": plugin(tile)}).load(model_of(graph))
    x = floats(2)
    for count in [*range(2, 2 * MOST_PLANS), 2]:
        feeds = {"x": x, "counts": np.array([count]), "sized": floats(count)}
        np.testing.assert_array_equal(model.run(feeds)["y"], np.tile(x, count))
    assert sum(pack() is not None for pack in tile.packs) <= MOST_PLANS
