"""Attention, as the rewrites fuse it and as ONNX defines it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from kernelbay import Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import DType, ceil_div, dtype_name, round_up
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.few_queries import FEW_QUERIES, FewQueries, add_few_queries
from kernelbay_numba.steps.heads import Heads, by_head, heads_of, with_whole_rows
from kernelbay_numba.steps.operands import input_view, int64_input, optional_view, output_view
from kernelbay_numba.steps.views import View, permuted, sliced, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import FMAS_PER_OPERATION, Real, Target, Word, Words, flat

# A block of scores of this size stays in the level 2 cache.
_SCORE_BYTES = 96 * 1024
# The softmax of one score takes the time of so many multiply-adds.
_FMAS_PER_SCORE = 24
_UNLIMITED = 2**40


class AttentionVariant(NamedTuple):
    """What the routine is specialised on."""

    mask: Literal["added", "hiding"] | None
    """A mask that hides is 0 for a hidden key."""
    fills: bool = False
    """The score of a key is replaced by `fill` where `hidden` is not 0."""
    is_ranged: bool = False
    """Each query sees a range of keys, and one that sees none gives 0."""
    is_capped: bool = False
    zeroes_nan: bool = False


class AttentionArguments(NamedTuple):
    """A query stands at its number plus `past`. It sees the keys from `left` before to `right` after that."""

    multiply: Word
    pack_keys: Word
    pack_values: Word
    q: Heads
    k: Heads
    """Its row stride is along whichever of its last two axes is not contiguous."""
    v: Heads
    mask: Heads
    hidden: Heads
    y: Heads
    lengths: Words
    """If given, each batch entry's number of keys. Its queries are then the last of them."""
    scale: Real
    cap: Real
    fill: Real
    heads: Word
    group: Word
    """The number of heads that share one head of keys and values."""
    queries: Word
    keys: Word
    visible: Word
    """No query sees a key from here on."""
    key_size: Word
    value_size: Word
    past: Word
    left: Word
    right: Word
    queries_per_task: Word
    queries_per_block: Word
    key_stride: Word


class _Problem(NamedTuple):
    """The operands broadcast to y's [batch, heads]. The other fields are those of `AttentionArguments`."""

    q: View
    k_transposed: View
    v: View
    mask: View | None
    y: View
    scale: float
    visible: int
    hidden: View | None = None
    fill: float = 0.0
    cap: float = 0.0
    group: int = 1
    past: int = 0
    left: int = _UNLIMITED
    right: int = _UNLIMITED
    lengths: Address | None = None


class BlockedAttention(NumbaKernel):
    """The base of the kernels that work on a block of queries at a time."""

    def _step(
        self,
        target: Target,
        variant: AttentionVariant,
        arguments: AttentionArguments,
        tasks: int,
        scratch: int,
    ) -> tuple[Step, str]:
        """The step for these arguments, and the name of the type in which it multiplies."""
        function = target.routine("attention.attend", "float32", target.isa.panel_width("float32"), variant)
        return Step(function, flat(arguments), tasks, scratch), "float32"


class FusedAttention(BlockedAttention):
    """Both products and the softmax on a block of one head's queries at a time."""

    name = "blocked"
    dtypes = FLOAT32
    contiguous_rows = (3, 4)  # All the layers of a model read the same masks.

    def declines(self, call: Call) -> str | None:
        return "needs keys that are not empty" if call.outputs[0].size and not call.input(1).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        attributes = call.attributes
        target = self.target(context)
        if self.op == "MaskedAttention":
            hidden = _as_floats(launch, target, input_view(call, 3), call.outputs[0].dtype)
            mask = optional_view(call, 4)
        else:
            hidden = None
            mask = optional_view(call, 3)
        problem = _Problem(
            q=input_view(call, 0),
            k_transposed=input_view(call, 1),
            v=input_view(call, 2),
            mask=mask,
            hidden=hidden,
            fill=attributes.get("fill", 0.0),
            y=permuted(output_view(call), (0, 2, 1, 3) if attributes["heads_last"] else range(4)),
            scale=attributes["scale"],
            visible=call.input(1).shape[-1],
        )
        variant = AttentionVariant(
            mask="added" if mask else None, fills=hidden is not None, zeroes_nan=bool(attributes["zero_nan"])
        )
        _add_attention(launch, target, problem, variant, self._step)
        return launch


class Attention(BlockedAttention):
    """Blocked, with grouped heads, a cache, and no work on the keys that a causal query cannot see."""

    name = "blocked"
    dtypes = FLOAT32
    contiguous_rows = (3,)

    def declines(self, call: Call) -> str | None:
        precision = call.attributes["softmax_precision"]
        if len(call.outputs) > 3 or (precision and precision.itemsize > 4):
            return "gives no scores, and works in float32"
        mask = call.inputs[3]
        has_other_mask = mask is not None and dtype_name(mask.dtype) not in (call.dtype, "bool")
        if dtype_name(call.input(2).dtype) != call.dtype or has_other_mask:
            return "needs values and a mask of Q's dtype, or a mask of booleans"
        if any(spec and not spec.size for spec in call.inputs[:4]):
            return "needs inputs that are not empty"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        attributes = call.attributes
        q = by_head(input_view(call, 0), attributes["q_num_heads"])
        y = by_head(output_view(call), attributes["q_num_heads"])
        k = _grown_cache(launch, target, call, position=1)
        v = _grown_cache(launch, target, call, position=2)

        mask = optional_view(call, 3)
        variant = AttentionVariant(
            mask="added" if mask else None, is_ranged=True, is_capped=bool(attributes["softcap"])
        )
        if mask and mask.spec.dtype == bool:
            mask = _as_floats(launch, target, mask, y.spec.dtype)
            variant = variant._replace(mask="hiding")

        _, heads, _, key_size = q.spec.shape
        _, key_heads, keys, _ = k.spec.shape
        past_keys = call.inputs[4]
        problem = _Problem(
            q=q,
            k_transposed=permuted(k, (0, 1, 3, 2)),
            v=v,
            mask=mask,
            y=y,
            scale=key_size**-0.5 if attributes["scale"] is None else attributes["scale"],
            visible=mask.spec.shape[-1] if mask else keys,
            cap=attributes["softcap"],
            group=heads // key_heads,
            past=past_keys.shape[2] if past_keys else 0,
            left=_window_size(attributes["left_window_size"]),
            right=0 if attributes["is_causal"] else _window_size(attributes["right_window_size"]),
            lengths=int64_input(launch, target, call, 6),
        )
        _add_attention(launch, target, problem, variant, self._step)
        return launch


def _as_floats(launch: NativeLaunch, target: Target, flags: View, dtype: DType) -> View:
    floats = temporary(launch, Spec(flags.spec.shape, dtype))
    add_function(launch, target, "Cast", flags, floats)
    return floats


def _window_size(attribute: int) -> int:
    return _UNLIMITED if attribute < 0 else min(attribute, _UNLIMITED)


def _grown_cache(launch: NativeLaunch, target: Target, call: Call, position: int) -> View:
    """The past keys or values and the new ones, in the output that holds them if it was asked for."""
    new = by_head(input_view(call, position), call.attributes["kv_num_heads"])
    past = optional_view(call, position + 3)
    is_an_output = position < len(call.outputs)
    if past is None and not is_an_output:
        return new
    batch, heads, tokens, size = new.spec.shape
    kept = past.spec.shape[2] if past else 0
    if is_an_output:
        cache = output_view(call, position)
    else:
        cache = temporary(launch, Spec((batch, heads, kept + tokens, size), new.spec.dtype))
    if past:
        add_copy(launch, target, past, sliced(cache, axis=2, start=0, size=kept))
    add_copy(launch, target, new, sliced(cache, axis=2, start=kept, size=tokens))
    return cache


def _add_attention(
    launch: NativeLaunch,
    target: Target,
    problem: _Problem,
    variant: AttentionVariant,
    make_step: Callable[[Target, AttentionVariant, AttentionArguments, int, int], tuple[Step, str]],
) -> None:
    batch, heads, queries, value_size = problem.y.spec.shape
    key_size, keys = problem.k_transposed.spec.shape[-2:]
    dtype = dtype_name(problem.y.spec.dtype)
    itemsize = problem.y.spec.dtype.itemsize
    tile = target.isa.tiles[0]
    nr = target.isa.panel_width(dtype)

    q = with_whole_rows(launch, target, problem.q, key_size)
    v = with_whole_rows(launch, target, problem.v, value_size)
    k = problem.k_transposed
    if 1 not in k.spec.strides[-2:]:
        k = contiguous(launch, target, k)
    mask = with_whole_rows(launch, target, problem.mask, problem.visible) if problem.mask else None
    hidden = with_whole_rows(launch, target, problem.hidden, problem.visible) if problem.hidden else None
    element_stride, key_stride = k.spec.strides[-2:]
    has_contiguous_keys = element_stride == 1
    if queries <= FEW_QUERIES and has_contiguous_keys:
        readable = problem._replace(q=q, k_transposed=k, v=v, mask=mask, hidden=hidden)
        add_few_queries(launch, target, _as_few_queries(readable, variant))
        return

    # Each task packs its head's keys and values, so a head is split only for want of other tasks.
    multiply_adds = batch * heads * queries * keys * (key_size + value_size + _FMAS_PER_SCORE)
    wanted_tasks = min(target.task_count(multiply_adds // FMAS_PER_OPERATION), 2 * target.threads)
    tasks_per_head = ceil_div(wanted_tasks, batch * heads)
    queries_per_task = round_up(ceil_div(queries, tasks_per_head), tile.rows)

    score_stride = round_up(keys, nr) + target.isa.lanes(dtype)
    whole_tiles = 4 * tile.rows  # The wide and the narrow micro-kernel both divide this.
    queries_per_block = max(1, _SCORE_BYTES // (score_stride * itemsize * whole_tiles)) * whole_tiles
    panel_elements = round_up(keys, nr) * key_size + round_up(value_size, nr) * keys
    multiply = target.routine("microkernel.multiply", dtype, tile)
    key_packer = "packing.from_columns" if has_contiguous_keys else "packing.from_rows"
    pack_keys = target.routine(key_packer, dtype, nr)
    pack_values = target.routine("packing.from_rows", dtype, nr)

    arguments = AttentionArguments(
        multiply=multiply,
        pack_keys=pack_keys,
        pack_values=pack_values,
        q=heads_of(q),
        k=heads_of(k)._replace(row_stride=key_stride if has_contiguous_keys else element_stride),
        v=heads_of(v),
        mask=heads_of(mask),
        hidden=heads_of(hidden),
        y=heads_of(problem.y),
        lengths=problem.lengths,
        scale=float(problem.scale),
        cap=float(problem.cap),
        fill=float(problem.fill),
        heads=heads,
        group=problem.group,
        queries=queries,
        keys=keys,
        visible=problem.visible,
        key_size=key_size,
        value_size=value_size,
        past=problem.past,
        left=problem.left,
        right=problem.right,
        queries_per_task=queries_per_task,
        queries_per_block=queries_per_block,
        key_stride=key_stride,
    )

    def error(length: int) -> OutOfRangeError:
        return OutOfRangeError(f"nonpad_kv_seqlen holds {length}, which is outside [0, {keys}]")

    tasks = batch * heads * ceil_div(queries, queries_per_task)
    scores_and_totals = (score_stride + 1) * queries_per_block
    step, arithmetic = make_step(
        target, variant, arguments, tasks, (panel_elements + scores_and_totals) * itemsize
    )
    launch.add(step._replace(error=error))
    launch.routine = f"attention_{arithmetic}_{tile.rows}x{nr}_{target.isa.name}"


def _as_few_queries(problem: _Problem, variant: AttentionVariant) -> FewQueries:
    batch, heads, queries, value_size = problem.y.spec.shape
    k = problem.k_transposed
    key_size, keys = k.spec.shape[-2:]
    return FewQueries(
        q=heads_of(problem.q),
        k=heads_of(k)._replace(row_stride=k.spec.strides[-1]),
        v=heads_of(problem.v),
        mask=heads_of(problem.mask),
        hidden=heads_of(problem.hidden),
        y=heads_of(problem.y),
        lengths=problem.lengths,
        scale=float(problem.scale),
        cap=float(problem.cap),
        fill=float(problem.fill),
        mask_hides=int(variant.mask == "hiding"),
        zeroes_hidden=int(variant.is_ranged),
        zeroes_nan=int(variant.zeroes_nan),
        batch=batch,
        key_heads=heads // problem.group,
        group=problem.group,
        queries=queries,
        keys=keys,
        visible=problem.visible,
        key_size=key_size,
        value_size=value_size,
        past=problem.past,
        left=problem.left,
        right=problem.right,
    )
