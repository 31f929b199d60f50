"""The kernel, with a setting for the tuner to choose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelbay import Call, Context, Kernel, PerfRecord
from viterbi_backend.definition import SCORES, viterbi


@dataclass(frozen=True)
class LoopOrder(PerfRecord):
    by_rows: bool
    """Sweep the rows of the transitions, which vectorises, or search each column, which suits few tags."""


class Viterbi(Kernel):
    """Viterbi's algorithm, compiled by numba."""

    op, domain, name = viterbi.name, viterbi.domain, "loops"
    dtypes = SCORES
    contiguous = True

    def configs(self, call: Call, context: Context) -> list[PerfRecord]:
        many_tags = call.input(1).shape[0] >= 16
        return [LoopOrder(many_tags), LoopOrder(not many_tags)]

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        from viterbi_backend.loops import decode  # only a program that decodes pays for importing numba

        assert isinstance(record, LoopOrder)
        return decode, record.by_rows

    def run(self, launch: Any, inputs: Sequence[Any], outputs: Sequence[Any], context: Context) -> None:
        decode, by_rows = launch
        tags, *scores = outputs  # a caller may ask for the tags alone
        best = decode(*inputs, tags, by_rows)
        for output in scores:
            output[:] = best
