"""Which rewrites are worth having: none may hide a better kernel, or a pinned one.

Because this is settled before a rewrite is made, a fused call never has to be taken apart again.
"""

from collections.abc import Hashable, Sequence

from kernelbay.devices.device import HOST
from kernelbay.dispatch.choice import Candidate
from kernelbay.ops.call import Call
from kernelbay.planning.choosing import APART, FUSION, KernelChooser, is_whole_kernel
from kernelbay.plugins.registry import Entry
from kernelbay.records.signature import bucket
from kernelbay.tracing.dataflow import Apply
from kernelbay.tracing.sizes import HINTS, hint
from kernelbay.tracing.specs import call_key, sized_call, sizes_in


class FusionPolicy:
    """Decides whether a rewrite may replace its nodes. Each trace has its own."""

    def __init__(self, chooser: KernelChooser, *, as_when_pinned: bool = False) -> None:
        """With `as_when_pinned`, it knows of no tuning, and of no backends but those that the pins name."""
        self.calls_considered: list[Call] = []
        """With symbolic sizes. A later tuning of any of them could change a decision."""
        self._chooser = chooser
        self._as_when_pinned = as_when_pinned
        self._winners: dict[Hashable, Candidate | None] = {}

    def approves(self, old: Sequence[Apply], new: Sequence[Apply]) -> bool:
        """Whether `new` may take the place of `old`. The last of each gives the result."""
        if not self._keeps_pins(old, new):
            return False
        winners = []
        for apply in new:
            winner = self._winner(apply)
            if winner is None or not is_whole_kernel(winner):
                return False
            winners.append(winner)
        if self._as_when_pinned:  # The pins themselves protect the steps that were kept apart.
            return True
        if self._moves_work_to_host(old, new):
            return False
        if len(new) == 1 and self._is_faster_apart(new[0], winners[0]):
            return False
        return not any(self._has_better_kernel(apply, winners) for apply in old)

    def is_pinned(self, apply: Apply) -> bool:
        return self._chooser.pins.for_apply(apply) is not None

    def is_claimed(self, apply: Apply) -> bool:
        """Whether a pin or a kernel insists on a call that a view or widening could do without."""
        if self.is_pinned(apply):
            return True
        if not self._has_insistent_kernel(apply):
            return False
        _keep_to_bucket(apply)
        winner = self._winner(apply)
        return winner is not None and _insists(winner.entry)

    def has_whole_kernel(self, apply: Apply) -> bool:
        return is_whole_kernel(self._winner(apply))

    def has_fast_kernel(self, apply: Apply) -> bool:
        winner = self._winner(apply)
        return winner is not None and is_whole_kernel(winner) and not winner.entry.is_reference

    def has_narrow_kernel(self, apply: Apply) -> bool:
        """Whether a fast kernel computes the call without converting its tensors to float32 first."""
        winner = self._winner(apply)
        return winner is not None and self.has_fast_kernel(apply) and not winner.entry.kernel.widens

    def _keeps_pins(self, old: Sequence[Apply], new: Sequence[Apply]) -> bool:
        if any(self.is_pinned(apply) for apply in old[:-1]):
            return False
        if not self.is_pinned(old[-1]):
            return True
        # The result keeps its name, so its pin still holds if it still comes from the same operator.
        return bool(new) and (new[-1].op, new[-1].bound.dtype) == (old[-1].op, old[-1].bound.dtype)

    def _moves_work_to_host(self, old: Sequence[Apply], new: Sequence[Apply]) -> bool:
        if self._chooser.accelerator is None:
            return False
        return any(map(self._is_on_host, new)) and not all(map(self._is_on_host, old))

    def _is_on_host(self, apply: Apply) -> bool:
        winner = self._winner(apply)
        return winner is None or winner.entry.place.device == HOST.name

    def _is_faster_apart(self, apply: Apply, winner: Candidate) -> bool:
        records = self._chooser.dispatcher.records
        if not records.knows(apply.op):
            return False
        _keep_to_bucket(apply)
        return records.verdict(FUSION, sized_call(apply.call, HINTS), winner.entry.place.device) == APART

    def _has_better_kernel(self, apply: Apply, rivals: Sequence[Candidate]) -> bool:
        """Whether the call's own kernel should be kept in preference to those that would replace it."""
        if not rivals:
            return self.is_claimed(apply)
        # A backend is trusted to fuse only where that beats its own separate kernels.
        rival_backends = {rival.backend for rival in rivals}
        entries = self._chooser.entries(apply.bound)
        if all(entry.is_reference or entry.backend in rival_backends for entry in entries):
            return False
        if self._has_insistent_kernel(apply):
            _keep_to_bucket(apply)
        own = self._winner(apply)
        if own is None or own.entry.is_reference or own.backend in rival_backends:
            return False
        if own.is_tuned_winner:
            return True
        rank = self._chooser.dispatcher.rank
        return all(rank(own.entry).precedence < rank(rival.entry).precedence for rival in rivals)

    def _has_insistent_kernel(self, apply: Apply) -> bool:
        return any(_insists(entry) for entry in self._chooser.entries(apply.bound))

    def _winner(self, apply: Apply) -> Candidate | None:
        call = apply.call
        key = (apply.operation.key, call_key(call))
        if key not in self._winners:
            self.calls_considered.append(call)
            choose = self._chooser.winner_when_pinned if self._as_when_pinned else self._chooser.winner
            self._winners[key] = choose(sized_call(call, HINTS))
        return self._winners[key]


def _insists(entry: Entry) -> bool:
    return not entry.is_reference and not entry.kernel.dispensable


def _keep_to_bucket(apply: Apply) -> None:
    """A perf record holds for one bucket of sizes, so the trace must not serve another."""
    for value in apply.inputs:
        if value is not None:
            for size in sizes_in(value.spec._replace(strided=None, value=None)):
                upper = bucket(hint(size))
                size.require_between(min(upper // 2 + 1, upper), upper)
