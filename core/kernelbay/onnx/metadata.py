"""A session's inputs and outputs, described as ONNX Runtime describes them."""

from collections.abc import Mapping
from math import prod
from typing import Any

from onnx import ModelProto, helper, shape_inference

from kernelbay.errors import ModelError
from kernelbay.forks import cached_property
from kernelbay.graph.ir import ValueInfo
from kernelbay.loading.values import type_string, value_info
from kernelbay.onnx import peer
from kernelbay.onnx.source import ModelSource

_MOST_ELEMENTS_IN_A_SHAPE = 256
"""Shape inference gets only the type of a larger initialiser, whose values decide no shape."""


class OutputInference:
    """Works out the outputs' types and shapes when one is first read. Most programs read only the names."""

    def __init__(self, source: ModelSource, input_sizes: Mapping[str, Mapping[int, int]]) -> None:
        self._source = source
        self._input_sizes = input_sizes

    def refined(self, declared: ValueInfo) -> ValueInfo:
        """An output's declaration, with what inference adds to it."""
        inferred = self._inferred.get(declared.name)
        if inferred is None or inferred.dtype is None:
            return declared
        if declared.dtype is None:
            return inferred
        if declared.kind != "tensor" or inferred.shape is None:
            return declared
        if declared.shape is None:
            return declared._replace(shape=inferred.shape)
        if len(declared.shape) != len(inferred.shape):
            return declared
        return declared._replace(shape=tuple(map(_merged_size, declared.shape, inferred.shape)))

    @cached_property
    def _inferred(self) -> dict[str, ValueInfo]:
        try:
            model = self._prepared(self._source.outline())
            known_labels = _labels_in(model)
            graph = shape_inference.infer_shapes(model, data_prop=True).graph
        except (ModelError, shape_inference.InferenceError, ValueError, RuntimeError):
            return {}  # the model runs all the same, and its declarations stand
        outputs = [value_info(value.name, value.type) for value in graph.output]
        return {info.name: _with_only(known_labels, info) for info in outputs}

    def _prepared(self, outline: ModelProto) -> ModelProto:
        """A copy with the fixed sizes, without large weights, and without the outputs' declared shapes."""
        model = ModelProto()
        model.CopyFrom(outline)
        graph = model.graph
        for value in graph.input:
            for axis, size in self._input_sizes.get(value.name, {}).items():
                value.type.tensor_type.shape.dim[axis].dim_value = size
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        input_names = {value.name for value in graph.input}
        for position in reversed(range(len(graph.initializer))):
            tensor = graph.initializer[position]
            if prod(tensor.dims) > _MOST_ELEMENTS_IN_A_SHAPE or tensor.external_data:
                if tensor.name not in input_names:
                    graph.input.append(
                        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                    )
                del graph.initializer[position]
        return model


class NodeArg:
    """An input or an output of a session."""

    def __init__(self, declared: ValueInfo, inference: OutputInference | None = None) -> None:
        self.name = declared.name
        """Its name in the model."""
        self._declared = declared
        self._inference = inference

    @property
    def type(self) -> str:
        """The type as ONNX writes it, such as "tensor(float)"."""
        return type_string(self._refined if self._declared.dtype is None else self._declared)

    @property
    def shape(self) -> list[int | str | None]:
        """A dynamic size is its label, or None. The list is empty where the rank is unknown."""
        return [] if self._refined.kind == "sequence" else list(self._refined.shape or ())

    @cached_property
    def _refined(self) -> ValueInfo:
        return self._declared if self._inference is None else self._inference.refined(self._declared)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NodeArg):
            return NotImplemented
        return (self.name, self.type, self.shape) == (other.name, other.type, other.shape)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def with_sizes(declared: ValueInfo, sizes: Mapping[int, int]) -> ValueInfo:
    """An input's declaration, with the sizes of some axes fixed."""
    if not sizes or declared.shape is None:
        return declared
    return declared._replace(shape=tuple(sizes.get(axis, size) for axis, size in enumerate(declared.shape)))


def _merged_size(declared: int | str | None, inferred: int | str | None) -> int | str | None:
    """A number beats a label, and the model's label beats an inferred one. Numbers that differ give None."""
    if isinstance(declared, int) and isinstance(inferred, int):
        return declared if declared == inferred else None
    return inferred if isinstance(inferred, int) or declared is None else declared


def _labels_in(model: ModelProto) -> set[str]:
    values = [*model.graph.input, *model.graph.value_info]
    return {dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim}


def _with_only(labels: set[str], info: ValueInfo) -> ValueInfo:
    """ONNX's inference makes up a label for each size that it does not know. ONNX Runtime shows None."""
    if info.shape is None:
        return info
    shape = tuple(size if isinstance(size, int) or size in labels else None for size in info.shape)
    return info._replace(shape=shape)


def host_memory_infos(count: int) -> list[Any]:
    """ONNX Runtime's description of the host's memory, `count` times; or None as often, without that."""
    onnxruntime = peer.onnxruntime()
    if onnxruntime is None:
        return [None] * count
    allocator, memory = onnxruntime.OrtAllocatorType.ORT_DEVICE_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    return [onnxruntime.OrtMemoryInfo("Cpu", allocator, 0, memory)] * count
