"""Which kernel serves a call."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest

import kernelbay
from kernelbay import BackendUnavailable, Device, Kernel, NoKernelError, Op, Runtime, kernel

X = np.zeros(3, np.float32)


def marked(mark, **options):
    """A kernel for Neg whose result says that it ran."""
    return kernel("Neg", name=f"gives{mark}", **options)(lambda x: np.full_like(x, mark))


def served(runtime, x=X, **options):
    mark = int(runtime.run("Neg", [x], **options)[0])
    chosen = runtime.explain("Neg", [x], **options).chosen
    assert chosen.id.endswith(f"gives{mark}") if mark else chosen.backend == "ref"
    return mark


def test_priority_then_id_whatever_the_order_of_arrival(plugin):
    offers = [("a", marked(1, priority=500)), ("b", marked(2, priority=900)), ("c", marked(3, priority=900))]
    for order in permutations(offers):
        runtime = Runtime(plugins={name: plugin(kernels=[offer]) for name, offer in order})
        assert served(runtime) == 2
    reasons = {found.backend: found.reason for found in runtime.explain("Neg", [X]).candidates}
    assert reasons["b"] is None
    assert "500 is below 900" in reasons["a"] and "later id" in reasons["c"] and "last" in reasons["ref"]


@pytest.mark.parametrize(
    ("backends", "mark"),
    [(["low", "high"], 1), (["high", "low"], 2), (["low"], 1), (["ref"], 0), ([], 2), (["ref", "high"], 0)],
)
def test_an_explicit_list_comes_before_priority(plugin, backends, mark):
    plugins = {"low": plugin(kernels=[marked(1, priority=-5)]), "high": plugin(kernels=[marked(2)])}
    assert served(Runtime(backends, plugins=plugins)) == mark


def test_declining_falls_through_to_the_reference(runtime_with):
    runtime = runtime_with(
        marked(1, priority=70, declines=lambda call: "too long" if call.input(0).size > 1 else None),
        marked(2, priority=60, declines=lambda call: "strided" if call.input(0).strided else None),
        marked(3, priority=80, declines=lambda call: 1 // 0),
        marked(4, priority=90, device="elsewhere"),
    )
    assert [served(runtime, x) for x in (X[:1], X, X[::2])] == [1, 2, 0]
    table = str(runtime.explain("Neg", [X[::2]]))
    assert all(reason in table for reason in ("too long", "strided", "ZeroDivisionError", "on elsewhere"))


def test_what_is_asked_for_by_name_runs_or_raises(runtime_with):
    runtime = runtime_with(marked(1, priority=70), marked(2, declines=lambda call: call.dtype != "float32"))
    second = "mine/Neg/cpu/float32/plain/gives2"
    assert [served(runtime), served(runtime, backend="ref"), served(runtime, kernel=second)] == [1, 0, 2]
    with pytest.raises(NoKernelError, match="asked for backend 'mine'"):
        runtime.run("Abs", [X], backend="mine")
    with pytest.raises(NoKernelError, match="declines"):
        runtime.run("Neg", [X.astype("f8")], kernel=second.replace("32", "64"))
    with pytest.raises(NoKernelError, match=r"is not for Abs"):
        runtime.run("Abs", [X], kernel=second)
    with pytest.raises(NoKernelError, match="did you mean"):
        runtime.run("Neg", [X], kernel=second + "x")
    with pytest.raises(BackendUnavailable, match="'numba' is disabled"):
        runtime.run("Neg", [X], backend="numba")


def test_every_id_parses_back_to_its_kernel(ref):
    entries = list(ref.registry)
    assert len({entry.id for entry in entries}) == len(entries) > 0
    assert all(ref.registry.entry(entry.id) == entry for entry in entries)


def test_the_value_of_a_static_input_is_part_of_the_signature(ref):
    x, shape = np.zeros(6, np.float32), np.int64([2, 3])
    for shape[:] in ([2, 3], [3, 2], [2, 3]):
        assert ref.run("Reshape", [x, shape]).shape == tuple(shape)


def test_the_tables_are_bounded_and_hold_no_tensors(runtime_with):
    class Launch:
        pass

    alive = weakref.WeakSet()

    class Neg(Kernel):
        op = "Neg"

        def reshape(self, call, prepared, record, context):
            alive.add(launch := Launch())
            return launch

        def run(self, launch, inputs, outputs, context):
            np.negative(inputs[0], outputs[0])

    runtime = runtime_with(Neg())
    for size in range(2500):
        x = np.ones(size, np.float32)
        assert runtime.run("Neg", [x]).sum() == -size
    last = weakref.ref(x)
    del x
    gc.collect()
    assert 0 < len(alive) <= 1024 and last() is None


def test_threads_that_arrive_together_set_up_once():
    calls, start = [], threading.Barrier(16)

    class Plugin:
        @kernelbay.hookimpl
        def kernelbay_kernels(self):
            calls.append(threading.current_thread())
            return [marked(1)]

    runtime = Runtime(["mine"], plugins={"mine": Plugin()})
    assert calls == []

    def first_use(size):
        start.wait()
        return runtime.run("Neg", [np.zeros(size, np.float32)]).sum()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(first_use, range(16))) == list(range(16))
    assert len(calls) == 1


class Remote:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.strides = array, array.shape, array.dtype, array.strides


class RemoteDevice(Device):
    name = "remote"
    uploads = 0

    def adopt(self, given):
        return given if isinstance(given, Remote) else None

    def allocator(self, shape, dtype):
        return lambda shape, dtype: Remote(np.empty(shape, dtype))

    def copy(self, source, target):
        target.array[...] = source.array

    def overlap(self, first, second):
        return np.may_share_memory(first.array, second.array)

    def upload(self, array):
        self.uploads += 1
        return Remote(array.copy())

    def download(self, tensor):
        return tensor.array.copy()


@pytest.fixture
def remote(plugin):
    add = kernel("Add", device="remote")(lambda a, b: Remote(a.array + b.array))
    plugins = {"far": plugin(kernels=[add], devices=[device := RemoteDevice()])}
    return device, lambda **options: Runtime(["far"], plugins=plugins, **options)


def test_an_operator_runs_where_its_tensors_are(remote):
    runtime = remote[1]()
    assert runtime.explain("Add", [X, X]).chosen.backend == "ref"
    assert runtime.run("Add", [Remote(X), 1]).array.tolist() == [1, 1, 1]
    assert runtime.run("Add", [X, 1], backend="far").tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match="A is on remote, B is on cpu"):
        runtime.run("Add", [Remote(X), X])
    with pytest.raises(TypeError, match="`out` is on cpu, but the inputs are on remote"):
        runtime.run("Add", [Remote(X), 1], out=X.copy())
    with pytest.raises(NoKernelError, match="runs on cpu"):
        runtime.run(Op("Add", B=Remote(X)), [Remote(X)], backend="ref")


def test_prepared_constants_go_to_the_device_once(remote):
    device, make = remote
    plus_one = make(device="remote").prepare("Add", [X, X + 1], constants=[1])
    before = device.uploads
    assert [plus_one(X + step).tolist() for step in (1, 2)] == [[2] * 3, [3] * 3]
    assert device.uploads == before + 2
    assert plus_one(Remote(X)).array.tolist() == [1] * 3
