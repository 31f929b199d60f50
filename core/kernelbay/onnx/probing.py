"""Finding out what ONNX Runtime's option objects hold, when nobody saw them being filled.

They have no methods for reading it. So ONNX Runtime is given the options with a probe: a model with no nodes,
whose initialisers and dynamic sizes are named like the real model's. What comes out shows what they replace.
"""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from kernelbay.onnx import peer
from kernelbay.onnx.errors import UnsupportedSessionError
from kernelbay.onnx.options import Additions
from kernelbay.onnx.source import external_tensors, stored_tensors
from kernelbay.onnx.values import contents_of

_UNTOUCHED = [0, 7, 0, 7, 0]
"""The shape of a probe's own initialisers, which no real one has."""

_borrowing_options = threading.Lock()


def probed_additions(options: Any, outline: ModelProto) -> Additions:
    """What `options` change in the model. Raises if they hold something that a probe cannot bring out."""
    with _borrowing_options:
        # Otherwise each probe would leave a file behind.
        profiles, writes_to = options.enable_profiling, options.optimized_model_filepath
        options.enable_profiling, options.optimized_model_filepath = False, ""
        try:
            if external_tensors(outline.graph) and _replaces_files(options):
                raise _unreadable("they replace the model's external data")
            return _replaced_values(options, outline)
        finally:
            options.enable_profiling, options.optimized_model_filepath = profiles, writes_to


def has_active_adapter(run_options: Any) -> bool:
    """Whether ONNX Runtime's run options hold a LoRA adapter, whose weights it would feed to the model."""
    try:
        _session_without_inputs().run(None, {}, run_options)
    except Exception:  # the probe has no inputs for those weights; but a cancelled run fails too
        return not run_options.terminate
    return False


def _replaced_values(options: Any, outline: ModelProto) -> Additions:
    names = list(dict.fromkeys(name for name, _ in stored_tensors(outline.graph)))
    dims = [dim for value in outline.graph.input for dim in value.type.tensor_type.shape.dim]
    labels = sorted({dim.dim_param for dim in dims if dim.dim_param})
    denotations = sorted({dim.denotation for dim in dims if dim.denotation})
    inputs = [_vector(f"<label {label}>", label=label) for label in labels]
    inputs += [_vector(f"<denotation {denotation}>", denotation=denotation) for denotation in denotations]
    try:
        session = peer.their_session(_probe([_placeholder(name) for name in names], inputs), options)
        sizes = [argument.shape[0] for argument in session.get_inputs()]
        feeds = {
            value.name: _zeros(size if isinstance(size, int) else 0) for value, size in zip(inputs, sizes)
        }
        values = session.run_with_ort_values(None, feeds)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise _unreadable(f"ONNX Runtime accepts them only with the model itself ({error})") from error

    additions = Additions()
    for name, value in zip(names, values):
        if value.shape() != _UNTOUCHED:
            additions.add_initializer(name, np.array(contents_of(value)))
    for label, size in zip(labels, sizes):
        if isinstance(size, int):
            additions.add_free_dimension_override_by_name(label, size)
    for denotation, size in zip(denotations, sizes[len(labels) :]):
        if isinstance(size, int):
            additions.add_free_dimension_override_by_denotation(denotation, size)
    return additions


def _replaces_files(options: Any) -> bool:
    """Whether ONNX Runtime misses an absent data file in other words than it does under plain options."""
    tensor = _placeholder("<external>")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="no such file")
    probe = _probe([tensor])

    def complaint(options: Any) -> str:
        try:
            peer.their_session(probe, options)
        except Exception as error:
            return str(error)
        return ""

    return complaint(options) != complaint(_one_thread())


@cache
def _session_without_inputs() -> Any:
    return peer.their_session(_probe([]), _one_thread())


def _probe(initializers: Sequence[TensorProto], inputs: Sequence[ValueInfoProto] = ()) -> bytes:
    """A model that outputs its initialisers, and then one more, since a model must have an output."""
    initializers = [*initializers, _placeholder("<last>")]
    outputs = [helper.make_tensor_value_info(tensor.name, tensor.data_type, None) for tensor in initializers]
    graph = helper.make_graph([], "probe", inputs, outputs, initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    serialized: bytes = model.SerializeToString()
    return serialized


def _placeholder(name: str) -> TensorProto:
    return TensorProto(name=name, data_type=TensorProto.FLOAT, dims=_UNTOUCHED)


def _vector(name: str, label: str | None = None, denotation: str = "") -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.UINT8, [label], shape_denotation=[denotation])


def _zeros(size: int) -> Any:
    return peer.onnxruntime().OrtValue.ortvalue_from_numpy(np.zeros(size, np.uint8))


def _one_thread() -> Any:
    options = peer.onnxruntime().SessionOptions()
    options.intra_op_num_threads = 1
    return options


def _unreadable(reason: str) -> UnsupportedSessionError:
    return UnsupportedSessionError(
        f"the session options cannot be read back, and {reason}; "
        "make them after `replace_onnxruntime()`, or use `kernelbay.onnx.SessionOptions`"
    )
