"""The fused forms of attention, which rewrites make. Each carries its decomposition."""

from collections.abc import Iterator
from math import inf, prod
from typing import Any

from kernelbay.errors import ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import (
    Attribute,
    Case,
    Emit,
    Input,
    OpDefinition,
    coefficient,
    flag,
    index,
    operator,
)
from kernelbay.ops.fused import DOMAIN, with_terms
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcast, broadcasts_to
from kernelbay.ops.standard.attention import FROM_CACHE, cache_append, rotary_embedding
from kernelbay.tensors import BOOL, FLOATS, Spec, Tensor


def _attention_cases() -> Iterator[Case]:
    yield from (
        Case((2, 3, 5, 8), (2, 3, 8, 7), (2, 3, 7, 4), mask, scale=0.3)
        for mask in (None, (2, 1, 1, 7), (5, 7))
    )
    yield Case((1, 2, 67, 17), (1, 2, 17, 70), (1, 2, 70, 65), (1, 1, 67, 1), scale=0.2, heads_last=1)
    yield Case((2, 4, 1, 8), (2, 1, 8, 3), (2, 1, 3, 8), (2, 1, 1, 3), zero_nan=1)
    yield Case((3, 5, 8), (3, 8, 7), (3, 7, 4))
    yield Case((0, 2, 5, 8), (0, 2, 8, 7), (0, 2, 7, 4))


def _attention_work(call: Call) -> int:
    depth, keys = call.input(1).shape[-2:]
    width = call.input(2).shape[-1]
    return 2 * prod(call.outputs[0].shape[:-1]) * keys * (depth + width)


def _decompose_attention(
    emit: Emit, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *, scale: float, zero_nan: int, heads_last: int
) -> Tensor:
    return _weighed(emit, _scores(emit, q, k, mask, scale), v, zero_nan=zero_nan, heads_last=heads_last)


def _scores(emit: Emit, q: Tensor, k: Tensor, mask: Tensor, scale: float) -> Tensor:
    product = emit("MatMul", _widened(emit, q), _widened(emit, k))
    return with_terms(emit, emit("Mul", product, scale), _widened(emit, mask))


def _widened(emit: Emit, x: Tensor | None) -> Tensor | None:
    """A score that was rounded to half precision would be off by several percent as a weight."""
    if x is None or x.dtype.itemsize >= 4:
        return x
    return emit(Op("Cast", to="float32"), x)


def _weighed(emit: Emit, scores: Tensor, v: Tensor, *, zero_nan: int, heads_last: int) -> Tensor:
    weights = emit("Softmax", scores)
    if zero_nan:
        weights = emit("Where", emit("IsNaN", weights), 0.0, weights)
    result = emit("MatMul", weights, _widened(emit, v))
    if result.dtype != v.dtype:
        result = emit(Op("Cast", to=v.dtype), result)
    return emit(Op("Transpose", perm=(0, 2, 1, 3)), result) if heads_last else result


@operator(
    "FusedAttention",
    [Input("Q", FLOATS), Input("KT", FLOATS), Input("V", FLOATS), Input("mask", FLOATS, optional=True)],
    domain=DOMAIN,
    attributes={"scale": coefficient(1.0), "zero_nan": flag(0), "heads_last": flag(0)},
    family="product",
    cases=_attention_cases,
    work=_attention_work,
    decompose=_decompose_attention,
)
def fused_attention(q: Spec, k: Spec, v: Spec, mask: Spec | None, *, heads_last: int, **_: Any) -> Spec:
    """Softmax(scale · Q · KT + mask) · V, over [batch, heads, rows, columns] or fewer axes.

    `zero_nan` turns weights that are NaN, as in a fully masked row, into 0. `heads_last` swaps the
    result's middle axes.
    """
    return _attention_result(q, k, v, mask, heads_last)


def _attention_result(q: Spec, k: Spec, v: Spec, mask: Spec | None, heads_last: int) -> Spec:
    least_rank = 4 if heads_last else 2
    if not (q.ndim == k.ndim == v.ndim and least_rank <= q.ndim <= 4):
        raise ShapeError("Q, KT and V need the same number of axes: 2 to 4, and 4 for heads_last")
    if q.shape[-1] != k.shape[-2] or k.shape[-1] != v.shape[-2]:
        raise ShapeError("inner sizes differ")
    batch = broadcast(q.shape[:-2], k.shape[:-2])
    scores = (*batch, q.shape[-2], k.shape[-1])
    if not broadcasts_to(v.shape[:-2], batch) or (mask and not broadcasts_to(mask.shape, scores)):
        raise ShapeError("V and mask must broadcast to the scores")
    rows = q.shape[-2]
    columns = v.shape[-1]
    return Spec((batch[0], rows, batch[1], columns) if heads_last else (*batch, rows, columns), q.dtype)


def _masked_attention_cases() -> Iterator[Case]:
    heads = ((2, 3, 5, 8), (2, 3, 8, 7), (2, 3, 7, 4))
    yield Case(*heads, (2, 1, 1, 7), scale=0.3, fill=-1e4)
    yield Case(*heads, (5, 1), (2, 3, 5, 7), scale=0.2, fill=-inf, zero_nan=1)
    yield Case((1, 2, 67, 17), (1, 2, 17, 70), (1, 2, 70, 65), (67, 70), scale=0.2, fill=-2.0, heads_last=1)
    yield Case((4, 1, 8), (4, 8, 3), (4, 3, 8), (4, 1, 3), (1, 3), scale=0.3, fill=-1e4)


def _decompose_masked_attention(
    emit: Emit,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    hidden: Tensor,
    mask: Tensor,
    *,
    scale: float,
    fill: float,
    zero_nan: int,
    heads_last: int,
) -> Tensor:
    scores = emit("Where", hidden, fill, _scores(emit, q, k, mask, scale))
    return _weighed(emit, scores, v, zero_nan=zero_nan, heads_last=heads_last)


@operator(
    "MaskedAttention",
    [*fused_attention.inputs[:3], Input("hidden", BOOL, group=None), fused_attention.inputs[3]],
    domain=DOMAIN,
    attributes={**fused_attention.attributes, "fill": Attribute("float", -inf, examples=(-1e4, 0.0))},
    family="product",
    cases=_masked_attention_cases,
    work=_attention_work,
    decompose=_decompose_masked_attention,
)
def masked_attention(
    q: Spec, k: Spec, v: Spec, hidden: Spec, mask: Spec | None, *, heads_last: int, **_: Any
) -> Spec:
    """As FusedAttention, but the score of each key that is `hidden` is replaced by `fill`.

    Unlike a large negative term in the mask, that also hides a score which is NaN.
    """
    result = _attention_result(q, k, v, mask, heads_last)
    scores = (*broadcast(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-1])
    if not broadcasts_to(hidden.shape, scores):
        raise ShapeError("hidden must broadcast to the scores")
    return result


def _rotary_append_cases() -> Iterator[Case]:
    yield Case((1, 1, 108), [6], 6, (1, 3, 5, 36), (7, 18), (7, 18), [[5]], num_heads=3)
    yield Case((2, 3, 16), [3, 3], 3, None, (4, 2), (4, 2), [[0, 1, 3]], num_heads=2)
    yield Case(
        (2, 2, 16), [7, 2], 7, (2, 2, 9, 8), (7, 4), (7, 4), [[5, 6], [0, 1]], num_heads=2, interleaved=1
    )


def _decompose_rotary_append(
    emit: Emit,
    new: Tensor,
    ends: Tensor,
    capacity: Tensor,
    past: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor,
    *,
    num_heads: int,
    interleaved: int,
) -> Tensor:
    rotation = Op(
        "RotaryEmbedding", num_heads=num_heads, interleaved=interleaved, rotary_embedding_dim=FROM_CACHE
    )
    rotated = emit(rotation, new, cos, sin, positions)
    return emit(Op("CacheAppend", domain=DOMAIN, num_heads=num_heads), rotated, ends, capacity, past)


@operator(
    "RotaryCacheAppend",
    [*cache_append.inputs, *rotary_embedding.inputs[1:3], index("position_ids")],
    domain=DOMAIN,
    attributes={**cache_append.attributes, "interleaved": flag(0)},
    family="product",
    cases=_rotary_append_cases,
    work=lambda call: 3 * call.input(0).size,
    decompose=_decompose_rotary_append,
)
def rotary_cache_append(
    new: Spec,
    ends: Spec,
    capacity: Spec,
    past: Spec | None,
    cos: Spec,
    sin: Spec,
    positions: Spec,
    *,
    num_heads: int,
    **_: int,
) -> Spec:
    """CacheAppend of RotaryEmbedding(new), which rotates as many pairs of each head as there are angles."""
    cache = cache_append.infer(new, ends, capacity, past, num_heads=num_heads)
    assert isinstance(cache, Spec)
    rotary_embedding.infer(new, cos, sin, positions, num_heads=num_heads, rotary_embedding_dim=FROM_CACHE)
    return cache


def definitions() -> list[OpDefinition]:
    return [fused_attention, masked_attention, rotary_cache_append]
