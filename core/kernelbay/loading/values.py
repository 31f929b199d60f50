"""Tensors, attributes and declared types, from protobuf to NumPy and Python."""

import sys
from math import prod
from typing import Any

import numpy as np

from kernelbay.errors import ModelError
from kernelbay.forks import delaying_forks
from kernelbay.graph.file_copies import SourceFile, can_map
from kernelbay.graph.ir import ValueInfo
from kernelbay.graph.weights import LARGE, WeightStore
from kernelbay.limits import check_size
from kernelbay.loading.background_copies import BackgroundCopies
from kernelbay.loading.files import FileRange, Source, is_in_file, opened_data
from kernelbay.loading.protos import AttributeProto, GraphProto, SparseTensorProto, TensorProto, TypeProto
from kernelbay.ops.onnx_types import as_dtype, number_of
from kernelbay.tensors import Array, DType, Shape, Spec, dtype_name

_PACKED_BITS = {
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}
"""The types that files pack tightly, and to which NumPy gives a whole byte."""
_MAX_AXES = 64
_MOST_OPEN_FILES = 256  # some exporters write a file for each tensor, and a process may be held to 1,024
_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
_LIST_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int32": "int32_data",
    "int64": "int64_data",
}
"""For the common types, the field that lists a tensor's elements as they are."""
_SINGLE_ATTRIBUTE_FIELDS: dict[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.GRAPH: "g",
    AttributeProto.TYPE_PROTO: "tp",
}
_LIST_ATTRIBUTE_FIELDS: dict[int, str] = {
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.TYPE_PROTOS: "type_protos",
}


class ValueReader:
    """Reads the tensors and attributes of one model. Without `weights`, all of them stay in memory."""

    def __init__(
        self,
        source: Source | None = None,
        weights: WeightStore | None = None,
        copies: BackgroundCopies | None = None,
    ) -> None:
        self.source_files: dict[str, SourceFile] = {}
        """By name, the files that constants depend on because `weights` had no room for them."""
        self._source = source or Source()
        self._weights = weights
        self._copies = copies

    def constant(self, tensor: TensorProto) -> Array:
        """The value of an initialiser. A large one goes from its file to the weight store, chunk by chunk."""
        spec = declared_spec(tensor)
        is_stored_as_is = not spec.dtype.hasobject and dtype_name(spec.dtype) not in _PACKED_BITS
        if self._weights is None or spec.nbytes < LARGE or not is_in_file(tensor) or not is_stored_as_is:
            return self.stored(self.array(tensor))
        with opened_data(tensor, self._source, spec.nbytes) as data:
            stored = None if self._copies is None else self._copies.start(data, spec)
            if stored is None:
                stored = self._weights.write(spec.shape, spec.dtype, data.chunks)
            return self._copy_in_memory(data, spec) if stored is None else stored

    def stored(self, array: Array) -> Array:
        """A read-only constant that is in memory, moved to the weight store if it is large."""
        return array if self._weights is None else self._weights.keep(array)

    def _copy_in_memory(self, data: FileRange, spec: Spec) -> Array:
        name = getattr(data.file, "name", "")
        if name not in self.source_files and len(self.source_files) < _MOST_OPEN_FILES and can_map(data.file):
            self.source_files[name] = SourceFile(data.file)
        if name in self.source_files:
            return self.source_files[name].copy(data.offset, spec.shape, spec.dtype, data.chunks())
        return np.frombuffer(b"".join(data.chunks()), spec.dtype).reshape(spec.shape)

    def constant_of_node(self, key: str, value: AttributeProto) -> Array:
        """The value of a Constant node, whose one attribute is named `key`."""
        if value.type == AttributeProto.TENSOR:
            return self.constant(value.t)
        dtype = _CONSTANT_DTYPES.get(key.removesuffix("s"))
        return _read_only(np.array(self.attribute(value), dtype))

    def array(self, tensor: TensorProto) -> Array:
        """A tensor's value, in ordinary memory."""
        spec = declared_spec(tensor)
        if is_in_file(tensor):
            bits = _PACKED_BITS.get(dtype_name(spec.dtype), 8 * spec.dtype.itemsize)
            with opened_data(tensor, self._source, (prod(spec.shape) * bits + 7) // 8) as data:
                raw = b"".join(data.chunks())
            tensor = TensorProto(name=tensor.name, dims=spec.shape, data_type=tensor.data_type, raw_data=raw)
        try:
            array = np.require(_elements(tensor, spec.dtype), spec.dtype, ["ALIGNED", "C_CONTIGUOUS"])
            return _read_only(array.reshape(spec.shape))
        except (ValueError, TypeError) as error:
            raise ModelError(f"tensor {tensor.name!r} does not hold what it declares: {error}") from None

    def dense(self, sparse: SparseTensorProto) -> Array:
        """A sparse tensor's value, with zeros or empty strings filled in."""
        name = sparse.values.name
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        shape, dtype = tuple(sparse.dims), values.dtype
        _check_shape(name, shape, dtype)
        try:
            dense = np.full(shape, "", dtype) if dtype.hasobject else np.zeros(shape, dtype)
            # The indices are either rows of coordinates, or positions in the flattened tensor.
            positions = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim > 1 else indices
            dense.flat[positions] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ModelError(f"sparse tensor {name!r} is malformed: {error}") from None
        return _read_only(dense)

    def attribute(self, attribute: AttributeProto) -> Any:
        """An attribute's value, with no protobuf left in it."""
        if attribute.type in _SINGLE_ATTRIBUTE_FIELDS:
            return self._plain(getattr(attribute, _SINGLE_ATTRIBUTE_FIELDS[attribute.type]))
        if attribute.type in _LIST_ATTRIBUTE_FIELDS:
            return tuple(map(self._plain, getattr(attribute, _LIST_ATTRIBUTE_FIELDS[attribute.type])))
        return None

    def table(self, attribute: AttributeProto) -> Any:
        """As `attribute`, but a list is an array. A forest's lists are too long to be read one by one."""
        if attribute.type == AttributeProto.INTS:
            return np.array(attribute.ints[:], np.int64)
        if attribute.type == AttributeProto.FLOATS:
            return np.array(attribute.floats[:], np.float32)
        if attribute.type == AttributeProto.STRINGS:  # the modes of nodes, whose names are all shorter
            return np.array(attribute.strings[:], "S14").astype(str)
        return self.attribute(attribute)

    def _plain(self, value: object) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        if isinstance(value, TensorProto):
            return self.array(value)
        if isinstance(value, GraphProto):  # not control flow: the operator's function body will inline it
            return value.SerializeToString()
        if isinstance(value, SparseTensorProto):
            return self.dense(value)
        if isinstance(value, TypeProto):
            return value_info("", value)
        return value


def _elements(tensor: TensorProto, dtype: DType) -> Array:
    """A tensor's elements, in any shape. Only the rarer encodings pay for importing onnx."""
    name = dtype_name(dtype)
    if not tensor.HasField("raw_data") and name in _LIST_FIELDS:
        return np.array(getattr(tensor, _LIST_FIELDS[name]), dtype)
    is_stored_as_is = not dtype.hasobject and name not in _PACKED_BITS and sys.byteorder == "little"
    if tensor.HasField("raw_data") and is_stored_as_is:
        return np.frombuffer(tensor.raw_data, dtype)
    with delaying_forks():
        from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def value_info(name: str, declared: TypeProto) -> ValueInfo:
    """What a model declares of an input or output."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            element = value_info(name, declared.sequence_type.elem_type)
            return element._replace(kind="sequence", element=element)
        case "optional_type":
            element = value_info(name, declared.optional_type.elem_type)
            return element._replace(kind="optional", element=element)
        case "map_type":
            element = value_info(name, declared.map_type.value_type)
            return ValueInfo(name, _dtype(declared.map_type.key_type, name), kind="map", element=element)
    tensor = declared.tensor_type
    dtype = _dtype(tensor.elem_type, name) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return ValueInfo(name, dtype)
    sizes: list[int | str | None] = []
    for dim in tensor.shape.dim:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0  # some exporters write -1 for "dynamic"
        sizes.append(dim.dim_value if is_fixed else dim.dim_param or None)
    return ValueInfo(name, dtype, tuple(sizes))


def type_string(info: ValueInfo) -> str:
    """The type as ONNX's schemas write it, such as "seq(tensor(float))"."""
    number = TensorProto.UNDEFINED if info.dtype is None else number_of(info.dtype)
    scalar = TensorProto.DataType.Name(number).lower()
    if info.element is None:
        return f"tensor({scalar})"
    element = type_string(info.element)
    if info.kind == "sequence":
        return f"seq({element})"
    if info.kind == "map":
        return f"map({scalar},{element})"
    return f"optional({element})"


def _dtype(number: int, name: str) -> DType:
    try:
        return as_dtype(number)
    except TypeError:
        raise ModelError(f"{name!r} has the unknown element type {number}") from None


def declared_spec(tensor: TensorProto) -> Spec:
    shape, dtype = tuple(tensor.dims), _dtype(tensor.data_type, tensor.name)
    _check_shape(tensor.name, shape, dtype)
    return Spec(shape, dtype)


def _check_shape(name: str, shape: Shape, dtype: DType) -> None:
    if len(shape) > _MAX_AXES:
        raise ModelError(f"tensor {name!r} has {len(shape)} axes, past NumPy's limit of {_MAX_AXES}")
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {name!r} has a negative size: {list(shape)}")
    check_size(Spec(shape, dtype), f"tensor {name!r}")


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
