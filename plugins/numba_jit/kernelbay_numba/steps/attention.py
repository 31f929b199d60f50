"""Attention: how its work is split, and which variant of the routine does it."""

from typing import Any, NamedTuple

from kernelbay import OutOfRangeError, Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import broadcast_strides, dtype_name
from kernelbay_numba.arguments import Attention, Heads, flat
from kernelbay_numba.steps.copy import add_copy, contiguous, temporary
from kernelbay_numba.steps.gemm import FMAS_PER_OPERATION
from kernelbay_numba.steps.walk import View
from kernelbay_numba.target import Target, ceil_div, round_up
from kernelbay_numba.variants import Attending

_SCORE_BYTES = 96 * 1024  # a block of scores stays in the level 2 cache
_FEW_QUERIES = 2
UNLIMITED = 2**40


class Reach(NamedTuple):
    """Which keys a query sees. See `arguments.Attention`."""

    visible: int
    past: int = 0
    left: int = UNLIMITED
    right: int = UNLIMITED
    lengths: Any = None


def heads_of(view: View | None) -> Heads:
    return (
        Heads(view.address, *broadcast_strides(view.spec, (1, 1, 1, 1))[:3]) if view else Heads(None, 0, 0, 0)
    )


def with_whole_rows(launch: NativeLaunch, target: Target, view: View, size: int) -> View:
    """The view with `size` contiguous elements along its last axis."""
    if view.spec.shape[-1:] == (size,) and (size == 1 or view.spec.strides[-1] == 1):
        return view
    copy = temporary(launch, Spec((*view.spec.shape[:-1], size), view.spec.dtype))
    add_copy(launch, target, view, copy)
    return copy


def add_attention(
    launch: NativeLaunch,
    target: Target,
    operands: tuple[View, View, View, View | None],
    y: View,
    variant: Attending,
    reach: Reach,
    scale: float,
    cap: float = 0.0,
    group: int = 1,
) -> None:
    """The operands are Q, Kᵀ, V and the mask. They broadcast to y's [batch, heads]."""
    (q, k, v, mask), (batch, heads, queries, width) = operands, y.spec.shape
    (depth, keys), dtype = k.spec.shape[-2:], dtype_name(y.spec.dtype)
    q, v = with_whole_rows(launch, target, q, depth), with_whole_rows(launch, target, v, width)
    k = k if 1 in k.spec.strides[-2:] else contiguous(launch, target, k)
    mask = mask and with_whole_rows(launch, target, mask, reach.visible)
    tile, lanes, (depth_stride, key_stride) = (
        target.isa.tiles[0],
        target.isa.lanes(dtype),
        k.spec.strides[-2:],
    )
    key_order, key_rows = ("from_columns", key_stride) if depth_stride == 1 else ("from_rows", depth_stride)
    variant, nr = (
        variant._replace(is_single=queries <= _FEW_QUERIES and depth_stride == 1),
        tile.vectors * lanes,
    )

    # Each task packs its head's keys and values, so a head is split only for want of other tasks.
    wanted = target.task_count(batch * heads * queries * keys * (depth + width + 24) // FMAS_PER_OPERATION)
    per_task = round_up(
        ceil_div(queries, ceil_div(min(wanted, 2 * target.threads), batch * heads)), tile.rows
    )
    score_stride, per_block, routines, scratch = round_up(keys, nr) + lanes, 1, (0, 0, 0), 0
    if not variant.is_single:
        rows = 4 * tile.rows  # whole tiles for both the wide and the narrow micro-kernel
        per_block = max(1, _SCORE_BYTES // (score_stride * y.spec.dtype.itemsize * rows)) * rows
        scratch = round_up(keys, nr) * depth + round_up(width, nr) * keys
        routines = (
            target.routine("microkernel.multiply", dtype, tile),
            target.routine(f"packing.{key_order}", dtype, nr),
            target.routine("packing.from_rows", dtype, nr),
        )
    arguments = Attention._make(
        (
            *(*routines, heads_of(q), heads_of(k)._replace(row=key_rows), *map(heads_of, (v, mask, y))),
            *(
                reach.lengths,
                float(scale),
                float(cap),
                heads,
                group,
                queries,
                keys,
                reach.visible,
                depth,
                width,
            ),
            *(reach.past, reach.left, reach.right, per_task, per_block, key_stride),
        )
    )

    def error(length: int) -> OutOfRangeError:
        return OutOfRangeError(f"nonpad_kv_seqlen holds {length}, which is outside [0, {keys}]")

    function, tasks = (
        target.routine("attention.attend", dtype, nr, variant),
        batch * heads * ceil_div(queries, per_task),
    )
    scratch += (score_stride + 1) * per_block
    launch.add(Step(function, flat(arguments), tasks, scratch * y.spec.dtype.itemsize, error))
    launch.routine = f"attention_{dtype}_{1 if variant.is_single else tile.rows}x{nr}_{target.isa.name}"
