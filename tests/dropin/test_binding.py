"""I/O binding and `OrtValue`, with ONNX Runtime's own objects and with Kernelbay's."""

import gc

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnxruntime.capi.onnxruntime_pybind11_state import OrtValueVector

import kernelbay
from dropin.models import ADD, TWO_OUTPUTS, X, model
from kernelbay.onnx import InferenceSession, OrtValue

value_of = onnxruntime.OrtValue.ortvalue_from_numpy


@pytest.fixture(params=["method", "class"])
def bind(request):
    """Makes a binding in one of the two ways that libraries do."""
    return onnxruntime.IOBinding if request.param == "class" else lambda session: session.io_binding()


def buffer_of(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


def test_outputs_come_in_the_order_of_binding_and_outlive_it(make, bind):
    session = make(TWO_OUTPUTS)
    binding = bind(session)
    binding.bind_cpu_input("x", X)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [[[1, 2]], [[-1, 2]]]
    assert len(binding.get_outputs_as_ortvaluevector()) == 2
    values = binding.get_outputs()
    del binding, session
    gc.collect()
    assert all(type(value) is onnxruntime.OrtValue for value in values)
    assert [value.numpy().tolist() for value in values] == [[[1, 2]], [[-1, 2]]]


def test_raw_buffers_are_read_and_written_at_each_run(make, bind):
    session, x, y = make(ADD), X.copy(), np.zeros_like(X)
    binding = bind(session)
    binding.bind_input("x", *buffer_of(x))
    binding.bind_output("y", *buffer_of(y))
    session.run_with_iobinding(binding)
    assert y.tolist() == [[11, 18]] and binding.get_outputs()[0].data_ptr() == y.ctypes.data
    x[:] = 5
    session.run_with_iobinding(binding)
    assert y.tolist() == [[15, 25]]


def test_state_is_updated_in_place(make, bind):
    session, state = make(ADD), value_of(X.copy())
    binding = bind(session)
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert state.numpy().tolist() == [[21, 38]]


def test_an_output_is_written_again_until_it_is_bound_anew(make, bind):
    session = make(ADD)
    binding = bind(session)

    def run(x):
        binding.bind_cpu_input("x", np.float32(x))
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    binding.bind_output("y")
    first = run([[0, 0]])
    (copy,) = binding.copy_outputs_to_cpu()
    run([[1, 1]])
    assert first.numpy().tolist() == [[11, 21]] and copy.tolist() == [[10, 20]]
    binding.bind_output("y")
    assert run([[2, 2]]).numpy().tolist() == [[12, 22]] and first.numpy().tolist() == [[11, 21]]
    assert run([[0, 0], [0, 0]]).shape() == [2, 2]


@pytest.mark.parametrize(
    ("name", "number", "array"),
    [
        ("bfloat16", TensorProto.BFLOAT16, np.array([1.5, -2], ml_dtypes.bfloat16)),
        ("bool", TensorProto.BOOL, np.array([True, False])),
        ("int64", TensorProto.INT64, np.array(7)),
        ("float16", TensorProto.FLOAT16, np.zeros((2, 0), np.float16)),
    ],
    ids=["bfloat16", "bool", "scalar", "empty"],
)
def test_buffers_of_other_types_and_shapes(make, bind, name, number, array):
    session = make(
        model(f"g ({name}[] x) => ({name}[] y, {name}[] z) {{ y = Identity(x)  z = Identity(x) }}")
    )
    binding, y = bind(session), np.zeros_like(array)
    binding.bind_input("x", "cpu", 0, number, array.shape, array.ctypes.data if array.size else 0)
    binding.bind_output("y", "cpu", 0, number, y.shape, y.ctypes.data)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, array, strict=True)
    z = binding.get_outputs()[1]
    assert (z.shape(), z.element_type()) == (list(array.shape), number)
    assert isinstance(session, InferenceSession)


@pytest.mark.parametrize("wrong", [np.zeros((2, 1), np.float32), np.zeros((1, 2), np.int32)])
def test_a_buffer_that_does_not_fit_is_refused(ref, wrong):
    session, fitting = InferenceSession(TWO_OUTPUTS, runtime=ref), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", *buffer_of(fitting))
    binding.bind_output("z", *buffer_of(wrong))
    with pytest.raises(RuntimeError, match=r"output 'z' is .* cannot take float32\[1,2\]"):
        session.run_with_iobinding(binding)
    assert not fitting.any() and not wrong.any()


def test_bad_bindings_are_refused(make, bind):
    session = make(ADD)
    binding = bind(session)
    with pytest.raises(RuntimeError, match="no input 'q'"):
        binding.bind_cpu_input("q", X)
    with pytest.raises(kernelbay.KernelbayError, match="needs an address"):
        binding.bind_input("x", "cpu", 0, np.float32, [1, 2], 0)
    with pytest.raises(RuntimeError, match="device 'cpu'"):
        binding.bind_output("y", "cuda")
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_output("y")
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError, match="no feed for 'x'"):
        session.run_with_iobinding(binding)


def test_values_go_in_and_come_out(make):
    session = make(ADD)
    assert session.run(None, {"x": value_of(X)})[0].tolist() == [[11, 18]]
    (value,) = session.run_with_ort_values(None, {"x": value_of(X)})
    assert type(value) is onnxruntime.OrtValue and value.numpy().tolist() == [[11, 18]]

    feeds, fetches = OrtValueVector(), OrtValueVector()
    feeds.push_back(value._get_c_value())
    session.run_with_ortvaluevector(onnxruntime.RunOptions(), ["x"], feeds, ["y"], fetches, [])
    assert fetches[0].numpy().tolist() == [[21, 38]]
    assert session.create_ortvalue_from_shape_and_type([2, 3], np.int8, "cpu").shape() == [2, 3]


def test_kernelbays_value_answers_as_onnx_runtimes():
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    ours, theirs = OrtValue.ortvalue_from_numpy(array), value_of(array)
    questions = "shape data_type element_type tensor_size_in_bytes data_ptr device_name has_value is_tensor"
    for name in [*questions.split(), "is_sparse_tensor", "is_tensor_sequence"]:
        assert getattr(ours, name)() == getattr(theirs, name)(), name
    ours.update_inplace(array * 2)
    assert np.from_dlpack(ours).tolist() == np.asarray(ours).tolist() == theirs.numpy().tolist()
    assert array[1, 2] == 10
    with pytest.raises(kernelbay.ShapeError):
        ours.update_inplace(array[0])
