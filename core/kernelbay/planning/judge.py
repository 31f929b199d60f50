"""Which rewrites are worth having: none may hide a better kernel, or a pinned one."""

from collections.abc import Hashable, Sequence

from kernelbay.devices.device import HOST
from kernelbay.dispatch.choice import Choice
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import output_keyword
from kernelbay.planning.planner import Planner, has_own_kernel
from kernelbay.plugins.backend import BUILT_IN, REFERENCE
from kernelbay.records.signature import bucket
from kernelbay.rewrite.rules import replace
from kernelbay.tracing.dataflow import Apply
from kernelbay.tracing.sizes import HINTS, Size, hint
from kernelbay.tracing.specs import call_key, sized_call, sizes_in
from kernelbay.tracing.tracer import Tracer, Untraceable

FUSION, APART, FUSED = "fusion", "apart", "fused"
"""The topic under which tuning stores which form of a fused node is faster, and its answers."""


class Judge:
    """Serves one trace."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._choices: dict[Hashable, Choice] = {}

    def approves(self, old: Sequence[Apply], new: Sequence[Apply]) -> bool:
        if any(self._planner.pin(apply.outputs[0].name, apply.bound) for apply in old[:-1]):
            return False
        pinned = self._planner.pin(old[-1].outputs[0].name, old[-1].bound)
        if pinned and not any(apply.op == old[-1].op for apply in new):
            return False
        choices = [self._choice(apply) for apply in new]
        if not all(map(has_own_kernel, choices)):
            return False
        may_leave_device = self._planner.residence and any(map(_is_on_host, choices))
        if may_leave_device and not all(_is_on_host(self._choice(apply)) for apply in old):
            return False
        if len(new) == 1 and self._is_faster_apart(new[0], choices[0]):
            return False
        return not any(self._outranks(apply, choices) for apply in old)

    def expand_decompositions(self, tracer: Tracer) -> None:
        """An operator with no kernel of its own joins the plan as the operators that define it."""
        pending = tracer.flow.in_order()[::-1]
        while pending:
            apply = pending.pop()
            decompose = apply.bound.definition.decompose
            if decompose is None or apply not in tracer.flow.applies or has_own_kernel(self._choice(apply)):
                continue
            tracer.position, tracer.added = apply.position, []
            keywords = apply.attributes | output_keyword(decompose, len(apply.outputs))
            try:
                results = decompose(tracer.emit, *apply.inputs, **keywords)
            except (KernelbayError, Untraceable, TypeError, AttributeError):  # it needs real tensors
                results = ()
            results = [*results, None] if isinstance(results, tuple | list) else [results]
            if replace(tracer, dict(zip(apply.outputs, results)), [apply], lambda old, new: True):
                pending += tracer.added[::-1]

    def is_claimed(self, apply: Apply) -> bool:
        """Whether a pin or a third party's kernel wants a node that could be done without."""
        return bool(self._planner.pin(apply.outputs[0].name, apply.bound)) or self._outranks(apply, ())

    def is_fast(self, apply: Apply) -> bool:
        choice = self._choice(apply)
        return has_own_kernel(choice) and choice.chosen.backend != REFERENCE

    def has_narrow_kernel(self, apply: Apply) -> bool:
        return self.is_fast(apply) and not self._choice(apply).chosen.entry.kernel.widens

    def _outranks(self, apply: Apply, rivals: Sequence[Choice]) -> bool:
        entries = self._planner.dispatcher.registry.entries(apply.bound.definition, apply.bound.dtype)
        harmless = {REFERENCE, *([rival.chosen.backend for rival in rivals] or BUILT_IN)}
        if all(
            entry.backend in harmless or entry.place.device not in self._planner.devices for entry in entries
        ):
            return False
        choice, rank = self._choice(apply), self._planner.dispatcher.rank
        if len({entry.backend for entry in entries} - set(BUILT_IN)):
            _keep_to_bucket(apply)
        best = choice.candidates[0]
        if best.reason or best.backend in harmless:
            return False
        return choice.is_stored or all(rank(best.entry)[:3] < rank(r.chosen.entry)[:3] for r in rivals)

    def _is_faster_apart(self, apply: Apply, choice: Choice) -> bool:
        records = self._planner.dispatcher.records
        if not records.knows(apply.op):
            return False
        _keep_to_bucket(apply)
        return records.verdict(FUSION, choice.call, choice.chosen.entry.place.device) == APART

    def _choice(self, apply: Apply) -> Choice:
        call = apply.call
        key = (apply.operation.key, call_key(call))
        if key not in self._choices:
            self._choices[key] = self._planner.choose(sized_call(call, HINTS))
        return self._choices[key]


def _is_on_host(choice: Choice) -> bool:
    return not has_own_kernel(choice) or choice.chosen.entry.place.device == HOST.name


def _keep_to_bucket(apply: Apply) -> None:
    """A perf record holds for one bucket of sizes, so the trace must not serve another."""
    for value in filter(None, apply.inputs):
        for size in sizes_in(value.spec._replace(strided=None, value=None)):
            _guard(size, bucket(hint(size)))


def _guard(size: Size, upper: int) -> bool:
    return size <= upper and size > upper // 2
