"""The one ranking of kernels. Running a call takes its first candidate, and explaining takes them all."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias

from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Basis, Candidate, Choice
from kernelbay.dispatch.layouts import as_received, can_lay_out
from kernelbay.dispatch.stored import best_ranking, fault_of, reordered
from kernelbay.errors import KernelError, NoKernelError
from kernelbay.kernels.function import Decomposition
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.ops.precision import meets
from kernelbay.plugins.backend import REFERENCE
from kernelbay.plugins.registry import Entry, Registry
from kernelbay.records.index import RecordIndex

ContextFor: TypeAlias = Callable[[str, str | None], Context]
"""Gives the context for a device's name and for the backend that the caller asked for, if any."""


class Rank(NamedTuple):
    """A kernel's place among the untuned ones. Lower is better, and earlier fields count for more.

    Nothing here depends on the order in which backends were installed.
    """

    is_last_resort: bool
    backend_position: int
    """In the runtime's `backends`."""
    negated_priority: float
    is_decomposition: bool
    backend: str
    cost: float
    """The kernel's own estimate for a call, which is comparable only within its backend."""
    id: str

    @property
    def precedence(self) -> tuple[bool, int, float]:
        """The part that compares kernels of different operators too."""
        return self.is_last_resort, self.backend_position, self.negated_priority

    @property
    def tier(self) -> tuple[bool, int, float, bool, str]:
        """The part that is known without asking the kernel about a call."""
        return (*self.precedence, self.is_decomposition, self.backend)


class _Ranked(NamedTuple):
    rank: Rank
    entry: Entry


class Ranker:
    """Puts the kernels for a call in order: by a stored tuning where there is one, and else by `Rank`."""

    def __init__(
        self, registry: Registry, backend_order: Sequence[str], records: RecordIndex, context_for: ContextFor
    ) -> None:
        self._registry = registry
        self._backend_order = backend_order
        self._records = records
        self._context_for = context_for
        self._tiers: dict[tuple[str, str], list[list[_Ranked]]] = {}

    def rank(self, entry: Entry) -> Rank:
        """The kernel's rank before it has been asked for its cost."""
        order = self._backend_order
        return Rank(
            is_last_resort=entry.is_reference and REFERENCE not in order,
            backend_position=order.index(entry.backend) if entry.backend in order else len(order),
            negated_priority=-entry.kernel.priority,
            is_decomposition=isinstance(entry.kernel, Decomposition),
            backend=entry.backend,
            cost=0,  # A recorded size that is compared with a float would hold for only one length.
            id=entry.id,
        )

    def candidates(
        self, call: Call, device: str, basis: Basis, *, use_times: bool = True
    ) -> Iterator[Candidate]:
        """The winner first, then the others that could serve the call, and last those that cannot.

        It is lazy, so a caller that takes only the winner does not pay for asking the losers. Without
        `use_times`, stored times are disregarded; what is known to be wrong is always left out.
        """
        self._check_request(call, basis)
        untuned = self._by_rank(call, device, basis)
        tunings = self._records.rankings(call, device) if use_times else ()
        if not tunings:
            return untuned
        choice = Choice(call, tuple(untuned), basis)
        if tuning := best_ranking(choice, tunings):
            configs = partial(self.configs, call, backend=basis.backend)
            choice = reordered(choice, tuning, configs, self._registry.record_types)
        return iter(choice.candidates)

    def configs(self, call: Call, entry: Entry, backend: str | None = None) -> Iterator[PerfRecord]:
        """What the kernel proposes for `call`, default first, less the settings known to be wrong."""
        faults = self._records.faults(entry)
        context = self._context_for(entry.place.device, backend)
        with blamed_on(entry):
            for record in entry.kernel.configs(as_received(call, entry), context):
                if not faults or not fault_of(record, faults, self._registry.record_types):
                    yield record

    def _check_request(self, call: Call, basis: Basis) -> None:
        """A backend or kernel that is asked for by name must exist, and the kernel must be for this call."""
        if basis.backend is not None:
            self._registry.backend(basis.backend)
        if basis.kernel is not None:
            entry = self._registry.entry(basis.kernel)
            if entry not in self._registry.entries(call.definition, call.dtype):
                raise NoKernelError(f"{call.name}: kernel {basis.kernel!r} is not for {call}")

    def _by_rank(self, call: Call, device: str, basis: Basis) -> Iterator[Candidate]:
        unable: list[Candidate] = []
        winner: Rank | None = None
        for tier in self._tiers_for(call):
            willing = []
            for rank, entry in tier:
                if reason := self._obstacle(entry, call, device, basis):
                    unable.append(Candidate(entry, reason, able=False))
                else:
                    willing.append(_Ranked(rank, entry))
            if len(willing) > 1:
                willing = sorted(self._with_cost(ranked, call) for ranked in willing)
            for rank, entry in willing:
                if winner is not None:
                    yield Candidate(entry, _why_behind(rank, winner))
                    continue
                candidate = self._with_default_settings(entry, call, basis.backend)
                if candidate.able:
                    winner = rank
                    yield candidate
                else:
                    unable.append(candidate)
        yield from unable

    def _tiers_for(self, call: Call) -> list[list[_Ranked]]:
        """The call's kernels, best first, in groups that only their costs can put in order."""
        key = (call.definition.qualified_name, call.dtype)
        if key not in self._tiers:
            entries = self._registry.entries(call.definition, call.dtype)
            ranked = sorted(_Ranked(self.rank(entry), entry) for entry in entries)
            self._tiers[key] = [list(tier) for _, tier in groupby(ranked, lambda found: found.rank.tier)]
        return self._tiers[key]

    def _with_cost(self, ranked: _Ranked, call: Call) -> _Ranked:
        entry = ranked.entry
        if type(entry.kernel).cost is Kernel.cost:
            return ranked
        with blamed_on(entry):
            cost = entry.kernel.cost(call, self._context_for(entry.place.device, None))
        return _Ranked(ranked.rank._replace(cost=cost), entry)

    def _obstacle(self, entry: Entry, call: Call, device: str, basis: Basis) -> str | None:
        """Why the kernel cannot serve the call, or None if it can."""
        if entry.backend in self._registry.withdrawn:
            return "its backend is unavailable"
        if basis.kernel is not None and entry != self._registry.entry(basis.kernel):
            return "another kernel was asked for"
        is_other_backend = basis.backend is not None and entry.backend != basis.backend
        # A decomposition passes the request for a backend on to its members.
        if is_other_backend and not isinstance(entry.kernel, Decomposition):
            return "another backend was asked for"
        if entry.place.device != device:
            return f"runs on {entry.place.device}, and the tensors are on {device}"
        if not meets(entry.kernel.precision, call.precision):
            return f"needs precision={entry.kernel.precision!r}"
        if not can_lay_out(entry):
            return f"needs the layout {entry.place.layout!r}"
        for found in self._records.faults(entry):
            if found.rules_out == "kernel":
                return f"known to be wrong: {found.fault}"
        return refusal(call, entry)

    def _with_default_settings(self, entry: Entry, call: Call, backend: str | None) -> Candidate:
        try:
            record = next(self.configs(call, entry, backend), None)
        except KernelError as error:
            return Candidate(entry, f"cannot propose settings: {error.__cause__}", able=False)
        if record is None:
            return Candidate(entry, "proposes no settings that are not known to be wrong", able=False)
        return Candidate(entry, record=record)


def refusal(call: Call, entry: Entry) -> str | None:
    """The kernel's own reason not to serve the call."""
    try:
        reason = entry.kernel.declines(as_received(call, entry))
    except Exception as error:
        return f"raised {type(error).__name__} when asked: {error}"
    return f"declines: {reason}" if reason else None


def _why_behind(loser: Rank, winner: Rank) -> str:
    if loser.is_last_resort != winner.is_last_resort:
        return "the reference is the last resort"
    if loser.backend_position != winner.backend_position:
        return f"{winner.backend} comes earlier in `backends`"
    if loser.negated_priority != winner.negated_priority:
        return f"priority {-loser.negated_priority} is below {-winner.negated_priority}"
    if loser.is_decomposition != winner.is_decomposition:
        return "a whole kernel comes before a decomposition"
    if loser.backend == winner.backend and loser.cost != winner.cost:
        return "its backend estimates that it is slower"
    return "equal priority, and a later id"
