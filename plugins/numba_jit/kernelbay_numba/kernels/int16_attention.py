"""Attention at precision "high": both products in scaled int16, and the softmax in float32.

Each task rounds its head's keys and values as `steps/rounding.py` does any B. It multiplies in float32 where
they are not dense, and for a block of queries that cannot be scaled.
"""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context
from kernelbay.native import Step
from kernelbay.ops import ceil_div
from kernelbay_numba.kernels.attention import (
    Attention,
    AttentionArguments,
    AttentionVariant,
    BlockedAttention,
    FusedAttention,
)
from kernelbay_numba.steps.int16 import (
    COST_PER_CALL,
    COST_PER_ROUNDING,
    int16_microkernel,
    int16_multiply_adds,
)
from kernelbay_numba.steps.rounding import WORD_BYTES, WORDS_PER_LINE, RoundedMatrices
from kernelbay_numba.toolkit import Table, Target, Word, flat


class Int16AttentionArguments(NamedTuple):
    """The offsets say where things lie in a task's scratch, in bytes. It starts with the rounded keys."""

    multiply: Word
    round_rows: Word
    keys: RoundedMatrices
    values: RoundedMatrices
    values_offset: Word
    rows_offset: Word
    """The rounded queries or weights, as [blocks, rows]. Rounding the keys and values uses this room too."""
    scales_offset: Word
    float32_offset: Word
    """The scratch of the task in float32."""
    attention: Table
    """Its `AttentionArguments`."""


class _Sizes(NamedTuple):
    heads: int
    """In the whole batch."""
    queries: int
    keys: int
    key_size: int
    value_size: int


class _InInt16(BlockedAttention):
    name = "int16"
    precision = "high"

    def cost(self, call: Call, context: Context) -> float:
        """Its time less that of the float32 kernel, whose own cost is 0."""
        target = self.target(context)
        heads, queries, keys, key_size, value_size = self._sizes(call)
        if call.attributes.get("is_causal") and queries == keys:
            queries //= 2
        elements = keys * (key_size + value_size)
        tasks_per_head = ceil_div(2 * target.threads, max(heads, 1))
        in_int16 = (
            int16_multiply_adds(target.isa, queries, key_size, keys)
            + int16_multiply_adds(target.isa, queries, keys, value_size)
            + COST_PER_ROUNDING * elements * tasks_per_head
        )
        return heads * (in_int16 - queries * elements) + COST_PER_CALL

    def _sizes(self, call: Call) -> _Sizes:
        raise NotImplementedError

    def _step(
        self,
        target: Target,
        variant: AttentionVariant,
        arguments: AttentionArguments,
        tasks: int,
        scratch: int,
    ) -> tuple[Step, str]:
        width = target.isa.panel_width("float32")
        keys = RoundedMatrices.of(max(arguments.key_size, 1), arguments.keys, width)
        values = RoundedMatrices.of(arguments.keys, arguments.value_size, width)
        rows = arguments.queries_per_block
        row_words = max(keys.blocks * keys.row_size, values.blocks * values.row_size)
        rows_offset = keys.matrix_bytes + values.matrix_bytes
        scales_offset = rows_offset + max(
            rows * row_words * WORD_BYTES, keys.rounding_bytes, values.rounding_bytes
        )
        scale_lines = max(keys.blocks, values.blocks) * ceil_div(rows, WORDS_PER_LINE)
        own = Int16AttentionArguments(
            multiply=int16_microkernel(target),
            round_rows=target.routine("rounding.round_rows", "strided"),
            keys=keys,
            values=values,
            values_offset=keys.matrix_bytes,
            rows_offset=rows_offset,
            scales_offset=scales_offset,
            float32_offset=scales_offset + scale_lines * WORDS_PER_LINE * WORD_BYTES,
            attention=(),
        )
        function = target.routine("int16_attention.attend", width, variant)
        return Step(function, [*flat(own), *flat(arguments)], tasks, own.float32_offset + scratch), "int16"


class Int16FusedAttention(_InInt16, FusedAttention):
    """Blocked, with both products in scaled int16, at precision "high"."""

    def _sizes(self, call: Call) -> _Sizes:
        queries, key_size = call.input(0).shape[-2:]
        keys, value_size = call.input(2).shape[-2:]
        heads = call.outputs[0].size // max(queries * value_size, 1)
        return _Sizes(heads=heads, queries=queries, keys=keys, key_size=key_size, value_size=value_size)


class Int16Attention(_InInt16, Attention):
    """Blocked, with both products in scaled int16, at precision "high"."""

    def _sizes(self, call: Call) -> _Sizes:
        q, k, past = call.input(0), call.input(1), call.inputs[4]
        heads = q.shape[0] * (q.shape[1] if q.ndim == 4 else call.attributes["q_num_heads"])
        queries = q.shape[-2]
        return _Sizes(
            heads=heads,
            queries=queries,
            keys=k.shape[-2] + (past.shape[2] if past else 0),
            key_size=prod(q.shape) // (heads * queries),
            value_size=call.outputs[0].size // (heads * queries),
        )
