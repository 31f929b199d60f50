"""A repeated call is checked, allocated and replayed in native code, and loses no check by it."""

import sys
import weakref

import numpy as np
import pytest

from kernelbay import ArgumentError, DTypeError, KernelbayError, Op, OutOfRangeError, Runtime, ShapeError

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def shortcut_after(op, tensors):
    runtime = Runtime(threads=2)
    runtime.run(op, tensors)
    ((shortcut,),) = runtime._table.native_shortcuts.values()
    return runtime, shortcut


def python_functions_called_by(work):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        work()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_a_repeated_call_runs_no_python_and_gives_new_arrays():
    runtime, _ = shortcut_after("Add", [X, X])
    assert python_functions_called_by(lambda: runtime.run("Add", [X, X])) == ["run"]
    first = runtime.run("Add", [X, X + 1])
    second = runtime.run("Add", (X, X + 2))
    np.testing.assert_array_equal(first, 2 * X + 1, strict=True)
    np.testing.assert_array_equal(second, 2 * X + 2, strict=True)


def test_only_arrays_of_the_same_layout_pass():
    runtime, shortcut = shortcut_after("Add", [X, X])
    unaligned = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    others = [np.asfortranarray(X), X[::-1], X[:1], X[None], X.astype(">f4"), unaligned, X.tolist()]
    for other in others:
        assert shortcut([X, other]) is None
        np.testing.assert_array_equal(runtime.run("Add", [X, other]), X + np.array(other))
    for tensors in ([X], [X, X, X], [X, None], [X, np.ma.array(X)], [X, object()], np.stack([X, X]), None):
        assert shortcut(tensors) is None


def test_bad_calls_still_raise():
    runtime, _ = shortcut_after("Add", [X, X])
    with pytest.raises(DTypeError):
        runtime.run("Add", [X, X.view(np.int32)])
    with pytest.raises(ShapeError):
        runtime.run("Add", [X, X.reshape(3, 2)])
    with pytest.raises(ArgumentError):
        runtime.run("Add", [X, X], backend=["numba"])
    with pytest.raises(KernelbayError):
        runtime.run("Add", [X])


def test_an_index_from_the_data_is_still_checked():
    runtime, shortcut = shortcut_after("Gather", [X, np.array([1])])
    np.testing.assert_array_equal(shortcut([X, np.array([0])]), X[:1])
    with pytest.raises(OutOfRangeError):
        runtime.run("Gather", [X, np.array([2])])


@pytest.mark.slow
def test_absent_and_named_inputs():
    scale = np.ones(3, np.float32)
    for op, tensors in (
        ("LayerNormalization", [X, scale]),
        ("LayerNormalization", [X, scale, None]),
        (Op("LayerNormalization", B=scale), [X, scale]),
    ):
        runtime, shortcut = shortcut_after(op, tensors)
        np.testing.assert_allclose(shortcut(tensors), runtime.run(op, tensors, backend="ref"), atol=1e-6)
        assert shortcut([X, scale, scale]) is None


def test_a_workspace_that_is_in_use_is_left_alone():
    runtime, shortcut = shortcut_after("Add", [X, X])
    runtime.dispatcher.context("cpu").workspace.take(64)
    assert shortcut([X, X]) is None
    np.testing.assert_array_equal(runtime.run("Add", [X, X]), 2 * X)


def test_references_are_neither_leaked_nor_lost():
    x = X.copy()
    _, shortcut = shortcut_after("Gather", [x, np.array([1])])
    calls = [[x, np.array([1])], (x, np.array([1])), [x, np.array([5])], [x, x], [x]]
    counts = [sys.getrefcount(x), sys.getrefcount(calls[1])]
    blocks = sys.getallocatedblocks()
    nones = sys.getrefcount(None)
    for _ in range(1000):
        for number in range(len(calls)):
            shortcut(calls[number])
    assert [sys.getrefcount(x), sys.getrefcount(calls[1])] == counts
    assert sys.getallocatedblocks() - blocks < 100
    assert abs(sys.getrefcount(None) - nones) < 100
    sample = weakref.ref(x)
    del x, calls
    assert sample() is None
