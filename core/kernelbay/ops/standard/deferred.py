"""The parts of ONNX Runtime's operators that depend on shapes and dtypes, which are not known at load.

A lowering leaves one of these in the graph. Each has only a decomposition, which tracing expands.
"""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, index, operator
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcasts_to
from kernelbay.ops.standard import attention as standard
from kernelbay.tensors import FLOATS, DType, Spec, Tensor


def _wide_dtype(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype


def _decompose_widen(emit: Emit, x: Tensor) -> Any:
    return emit(Op("Cast", to=_wide_dtype(x.dtype)), x)


@operator(
    "Widen",
    [Input("input", FLOATS)],
    domain="kernelbay",
    cases=lambda: [Case(()), Case((0, 3)), Case((3, 11))],
    decompose=_decompose_widen,
)
def widen(x: Spec) -> Spec:
    """The input as float32 if it is in half precision, and otherwise as it is."""
    return Spec(x.shape, _wide_dtype(x.dtype))


def _token_count(emit: Emit, x: Tensor) -> Any:
    """Tokens lie along the last axis but one, whether or not the heads have been split."""
    return emit("Gather", emit("Shape", x), -2)


def _key_positions(emit: Emit, key: Tensor, past: Tensor | None) -> Any:
    count = _token_count(emit, key)
    if past is not None:
        count = emit("Add", count, _token_count(emit, past))
    return emit("Range", 0, count, 1)


def _mask_offsets_cases() -> Iterator[Case]:
    query, key = (2, 3, 8), (2, 5, 8)
    for bounds in ([5, 3], [5, 4, 1, 2], [4, 3, 0, 3, 6, 0, 5, 10], [[0], [1]]):
        yield Case(query, key, bounds)
    yield Case(query, (2, 2, 3, 4), [[1, 0, 1, 1, 1], [1, 1, 0, 0, 1]], (2, 2, 2, 4))
    yield Case(query, key, np.stack([np.eye(3, 5, dtype=np.int32)] * 2))


def _visible_keys(emit: Emit, query: Tensor, key: Tensor, mask: Tensor, past: Tensor | None) -> Any:
    batch = query.shape[0]
    if len(mask.shape) == 1:
        positions = _key_positions(emit, key, past)
        bounds = emit("Unsqueeze", emit(Op("Cast", to="int64"), mask), [1, 2, 3])
        visible = emit("Less", positions, emit("Slice", bounds, [0], [batch]))
        if mask.shape[0] != 2 * batch:
            return visible
        starts = emit("Slice", bounds, [batch], [2 * batch])
        return emit("And", visible, emit("LessOrEqual", starts, positions))
    if len(mask.shape) == 2 and mask.shape[1] == 1:
        keys = key.shape[-2] + (0 if past is None else past.shape[-2])
        return emit("Expand", np.array(True), [mask.shape[0], 1, 1, keys])
    return emit("Greater", emit("Unsqueeze", mask, [1, 2] if len(mask.shape) == 2 else [1]), 0)


def _decompose_mask_offsets(
    emit: Emit, query: Tensor, key: Tensor, mask: Tensor, past: Tensor | None, *, hidden: float
) -> Any:
    offset = emit(Op("Cast", to=query.dtype), np.array(hidden))
    return emit("Where", _visible_keys(emit, query, key, mask, past), np.zeros((), query.dtype), offset)


@operator(
    "MaskOffsets",
    [
        Input("query", FLOATS),
        Input("key", FLOATS),
        index("mask", ("int32", "int64")),
        Input("past_key", FLOATS, optional=True),
    ],
    domain="kernelbay",
    attributes={"hidden": Attribute("float", -10000.0)},
    cases=_mask_offsets_cases,
    decompose=_decompose_mask_offsets,
)
def mask_offsets(query: Spec, key: Spec, mask: Spec, past: Spec | None, *, hidden: float) -> Spec:
    """What one of ONNX Runtime's masks adds to the scores: 0 for a visible key, and otherwise `hidden`.

    The result is [batch, 1, queries or 1, keys]. Of the float inputs, only the shapes and the dtype matter.
    The mask's own shape says what it holds:

    - [batch]: where each sequence ends.
    - [2 · batch]: where each ends, and then where each starts.
    - [3 · batch + 2]: where each ends, and then offsets that only ONNX Runtime's GPU kernels read.
    - [batch, keys] or [batch, queries, keys]: a positive number for each key that is visible.
    - [batch, 1]: nothing. It is a placeholder, and every key is visible.
    """
    if any(spec and spec.ndim not in (3, 4) for spec in (query, key, past)):
        raise ShapeError("query, key and past_key need three or four axes")
    batch, queries = query.shape[0], query.shape[-2]
    keys = key.shape[-2] + (past.shape[-2] if past else 0)
    if mask.ndim == 1 and mask.shape[0] in (batch, 2 * batch, 3 * batch + 2):
        return Spec((batch, 1, 1, keys), query.dtype)
    if mask.ndim == 2 and broadcasts_to(mask.shape, (batch, keys)):
        return Spec((mask.shape[0], 1, 1, keys), query.dtype)
    if mask.ndim == 3 and mask.shape[2] == keys and broadcasts_to(mask.shape[:2], (batch, queries)):
        return Spec((mask.shape[0], 1, mask.shape[1], keys), query.dtype)
    raise ShapeError(
        f"mask must be [{batch}], [{2 * batch}], [{3 * batch + 2}], [{batch}, {keys}] "
        f"or [{batch}, {queries}, {keys}]"
    )


def _unidirectional_cases() -> Iterator[Case]:
    for queries, keys in [(3, 3), (1, 4), (3, 5), (5, 3)]:
        yield Case((2, queries, 8), (2, keys, 8), (2, keys, 6), num_heads=2)
    past = (1, 2, 3, 4)
    yield Case((1, 2, 8), (1, 4, 8), (1, 4, 8), (1, 1, 2, 7), past, past, num_heads=2, outputs=3)


def _attention_attributes(num_heads: int, scale: float | None) -> dict[str, Any]:
    return {"q_num_heads": num_heads, "kv_num_heads": num_heads, "scale": scale, "qk_matmul_output_mode": 2}


def _decompose_unidirectional(
    emit: Emit,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    *,
    num_heads: int,
    scale: float | None,
    outputs: int,
) -> Any:
    queries, new_keys = query.shape[-2], key.shape[-2]
    is_causal = new_keys <= queries  # Then the last query sees every key in any case.
    if not is_causal and queries > 1:
        rows = emit("Unsqueeze", emit("Range", 0, _token_count(emit, query), 1), [1])
        own_positions = rows if past_key is None else emit("Add", rows, _token_count(emit, past_key))
        is_earlier = emit("LessOrEqual", _key_positions(emit, key, past_key), own_positions)
        visible = emit("Or", is_earlier, emit("Equal", rows, queries - 1))
        bias = visible if bias is None else emit("Where", visible, bias, -inf)
    op = Op("Attention", outputs=outputs, is_causal=int(is_causal), **_attention_attributes(num_heads, scale))
    return emit(op, query, key, value, bias, past_key, past_value)


@operator(
    "UnidirectionalAttention",
    [
        Input("Q", FLOATS),
        Input("K", FLOATS),
        Input("V", FLOATS),
        Input("bias", FLOATS, optional=True),
        Input("past_key", FLOATS, optional=True),
        Input("past_value", FLOATS, optional=True),
    ],
    domain="kernelbay",
    attributes={"num_heads": Attribute("int"), "scale": Attribute("float", None)},
    family="product",
    cases=_unidirectional_cases,
    decompose=_decompose_unidirectional,
)
def unidirectional_attention(
    query: Spec,
    key: Spec,
    value: Spec,
    bias: Spec | None,
    past_key: Spec | None,
    past_value: Spec | None,
    *,
    num_heads: int,
    scale: float | None,
) -> list[Spec]:
    """Causal Attention as in ONNX Runtime, where the last query sees every key, however many there are."""
    defaults = {name: attribute.default for name, attribute in standard.attention.attributes.items()}
    attributes = defaults | _attention_attributes(num_heads, scale)
    results = standard.attention.infer(query, key, value, bias, past_key, past_value, None, **attributes)
    assert isinstance(results, list)
    keys = results[1].shape[2]
    if bias and bias.shape[-1] != keys:
        raise ShapeError(f"bias needs an entry for each of the {keys} keys")
    return results
