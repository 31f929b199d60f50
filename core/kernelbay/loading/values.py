"""Tensors, attributes and declared types, from protobuf to NumPy and Python."""

from math import prod
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from kernelbay.errors import ModelError
from kernelbay.graph.ir import ValueInfo
from kernelbay.graph.weights import LARGE, WeightFile
from kernelbay.limits import check_size
from kernelbay.loading.files import Source, chunks_of, is_elsewhere
from kernelbay.ops.onnx_types import as_dtype
from kernelbay.tensors import Array, DType, Shape, Spec, dtype_name

# Types that files pack several to a byte, and NumPy does not.
_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
_MAX_AXES = 64
_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


class ValueReader:
    """Reads the tensors of one model. Without `weights`, all of them stay in memory."""

    def __init__(self, source: Source | None = None, weights: WeightFile | None = None) -> None:
        self._source = source or Source()
        self._weights = weights

    def put(self, constants: dict[str, Array], name: str, tensor: TensorProto) -> None:
        """Make `tensor` the constant `name`."""
        shape, dtype = _layout(tensor)
        size = prod(shape) * dtype.itemsize
        if self._weights is None or size < LARGE or dtype.hasobject:
            constants[name] = self.array(tensor)
        elif dtype_name(dtype) in _BITS or not (is_elsewhere(tensor) or tensor.HasField("raw_data")):
            self._weights.add(constants, name, shape, dtype, [self.array(tensor).tobytes()])
        elif is_elsewhere(tensor):
            self._weights.add(constants, name, shape, dtype, chunks_of(tensor, self._source, size))
        elif len(raw := tensor.raw_data) == size:
            self._weights.add(constants, name, shape, dtype, [raw])
        else:
            raise ModelError(f"tensor {tensor.name!r} has {len(raw)} bytes, and its shape needs {size}")

    def put_constant_node(
        self, constants: dict[str, Array], name: str, key: str, value: AttributeProto
    ) -> None:
        """Make the attribute `key` of a Constant node the constant `name`."""
        if value.type == AttributeProto.TENSOR:
            self.put(constants, name, value.t)
        else:
            dtype = _CONSTANT_DTYPES.get(key.removesuffix("s"))
            constants[name] = _read_only(np.array(self.attribute(value), dtype))

    def array(self, tensor: TensorProto) -> Array:
        shape, dtype = _layout(tensor)
        if is_elsewhere(tensor):
            size = -(-prod(shape) * _BITS.get(dtype_name(dtype), 8 * dtype.itemsize) // 8)
            raw = b"".join(chunks_of(tensor, self._source, size))
            tensor = TensorProto(name=tensor.name, dims=shape, data_type=tensor.data_type, raw_data=raw)
        try:
            return _read_only(np.require(numpy_helper.to_array(tensor), dtype, ["A", "C"]).reshape(shape))
        except (ValueError, TypeError) as error:
            raise ModelError(f"tensor {tensor.name!r} does not hold what it declares: {error}") from None

    def dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        shape, dtype = _checked_layout(sparse.values.name, tuple(sparse.dims), values.dtype)
        try:
            dense = np.full(shape, "", dtype) if dtype.hasobject else np.zeros(shape, dtype)
            dense.flat[
                np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim > 1 else indices
            ] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ModelError(f"sparse tensor {sparse.values.name!r} is malformed: {error}") from None
        return _read_only(dense)

    def attribute(self, attribute: AttributeProto) -> Any:
        return self._plain(helper.get_attribute_value(attribute))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._plain, value))
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        if isinstance(value, TensorProto):
            return self.array(value)
        if isinstance(value, GraphProto):  # not control flow: the operator's function body will inline it
            return value.SerializeToString()
        if isinstance(value, SparseTensorProto):
            return self.dense(value)
        return value_info("", value) if isinstance(value, TypeProto) else value


def value_info(name: str, declared: TypeProto) -> ValueInfo:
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
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    dtype = _dtype(tensor.elem_type, name) if tensor.elem_type else None
    return ValueInfo(name, dtype, sizes if tensor.HasField("shape") else None)


def type_string(info: ValueInfo) -> str:
    """The type as ONNX's schemas write it, such as "seq(tensor(float))"."""
    number = 0 if info.dtype is None else helper.np_dtype_to_tensor_dtype(info.dtype)
    scalar = TensorProto.DataType.Name(number).lower()
    if info.element is None:
        return f"tensor({scalar})"
    element = type_string(info.element)
    return {"sequence": f"seq({element})", "map": f"map({scalar},{element})"}.get(
        info.kind, f"optional({element})"
    )


def _dtype(number: int, name: str) -> DType:
    try:
        return as_dtype(number)
    except TypeError:
        raise ModelError(f"{name!r} has the unknown element type {number}") from None


def _layout(tensor: TensorProto) -> tuple[Shape, DType]:
    return _checked_layout(tensor.name, tuple(tensor.dims), _dtype(tensor.data_type, tensor.name))


def _checked_layout(name: str, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
    if len(shape) > _MAX_AXES:
        raise ModelError(f"tensor {name!r} has {len(shape)} axes, past NumPy's limit of {_MAX_AXES}")
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {name!r} has a negative size: {list(shape)}")
    check_size(Spec(shape, dtype), f"tensor {name!r}")
    return shape, dtype


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
