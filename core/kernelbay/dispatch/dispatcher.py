"""Dispatch: the one function that picks a kernel, used to run and to explain."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from kernelbay.devices.device import HOST
from kernelbay.devices.workspace import Workspace
from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.dispatch.executable import Executable, blamed_on
from kernelbay.dispatch.layouts import ChannelsLastExecutable, as_received, can_lay_out
from kernelbay.dispatch.stored import best_ranking, fault_of, reordered
from kernelbay.dispatch.table import CallTable
from kernelbay.errors import BackendUnavailable, KernelError, NoKernelError
from kernelbay.kernels.delegates import Delegates
from kernelbay.kernels.function import Decomposition
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.limits import check_size
from kernelbay.ops.call import Call
from kernelbay.ops.op import frozen
from kernelbay.plugins.backend import REFERENCE
from kernelbay.plugins.registry import Entry, Registry
from kernelbay.records.index import RecordIndex
from kernelbay.tensors import CHANNELS_LAST

Rank = tuple[Any, ...]


class Dispatcher:
    def __init__(
        self,
        registry: Registry,
        order: Sequence[str] | None,
        threads: int,
        cache_dir: Path,
        run: Callable[..., Any],
    ) -> None:
        self.registry = registry
        self.threads = threads
        self.cache_dir = cache_dir
        self._order = list(order or ())
        self._run = run
        self._workspaces = {name: Workspace(device) for name, device in registry.devices.items()}
        self._contexts: dict[tuple[str, str | None], Context] = {}
        self._rankings: dict[tuple[str, str], list[tuple[Rank, Entry]]] = {}
        self.generation = 0
        """Changes whenever the records do. What was chosen under another value may be out of date."""
        self._tables: WeakSet[CallTable] = WeakSet()
        self._tables_lock = threading.Lock()
        self.records = RecordIndex(registry, threads, cache_dir, self._records_changed)

    def choose(
        self, call: Call, device: str, backend: str | None = None, kernel: str | None = None
    ) -> Choice:
        """Rank the kernels for `call`. With `backend` or `kernel`, no other may serve it."""
        choice = self.choose_untuned(call, device, backend, kernel)
        rankings = self.records.rankings(call, device)
        if rankings and (ranking := best_ranking(choice, rankings)):
            configs = partial(self.configs, call, backend=backend)
            return reordered(choice, ranking, configs, self.registry.record_types)
        return choice

    def choose_quickly(self, call: Call, device: str) -> Choice | None:
        """The winner alone, if the best kernel has no equal, no record and no objection."""
        ranked = [item for item in self._ranked(call) if item[1].place.device == device]
        (rank, entry), *others = ranked
        if (others and others[0][0][:-1] == rank[:-1]) or self.records.knows(call.definition.qualified_name):
            return None
        if self._obstacle(entry, call, device, None, None):
            return None
        winner = self._with_default_settings(entry, call, None)
        return Choice(call, (winner,), "priority") if winner.able else None

    def choose_untuned(
        self, call: Call, device: str, backend: str | None = None, kernel: str | None = None
    ) -> Choice:
        """The same without regard to stored times. What is known to be wrong is still left out."""
        entries = self.registry.entries(call.definition, call.dtype)
        source = "backend order" if self._order else "priority"
        if backend is not None:
            source = f"asked for backend {self.registry.backend(backend).name!r}"
        if kernel is not None:
            source = "asked for by id"
            if self.registry.entry(kernel) not in entries:
                raise NoKernelError(f"{call.name}: kernel {kernel!r} is not for {call}")
        able: list[Candidate] = []
        unable: list[Candidate] = []
        willing: list[tuple[Rank, Entry]] = []
        best: Rank = ()
        for rank, entry in self._ranked(call):
            if reason := self._obstacle(entry, call, device, backend, kernel):
                unable.append(Candidate(entry, reason, able=False))
            else:
                willing.append(((*rank[:-1], entry.backend, self._cost(entry, call), rank[-1]), entry))
        for rank, entry in sorted(willing):
            if able:
                able.append(Candidate(entry, _why_behind(entry, rank, able[0].entry, best)))
            else:
                first, best = self._with_default_settings(entry, call, backend), rank
                (able if first.able else unable).append(first)
        return Choice(call, (*able, *unable), source)

    def configs(self, call: Call, entry: Entry, backend: str | None = None) -> Iterator[PerfRecord]:
        """What the kernel proposes for `call`, default first, less the settings known to be wrong."""
        faults, context = self.records.faults(entry), self.context(entry.place.device, backend)
        with blamed_on(entry):
            for record in entry.kernel.configs(as_received(call, entry), context):
                if not faults or not fault_of(record, faults, self.registry.record_types):
                    yield record

    def _with_default_settings(self, entry: Entry, call: Call, backend: str | None) -> Candidate:
        try:
            record = next(self.configs(call, entry, backend), None)
        except KernelError as error:
            return Candidate(entry, f"cannot propose settings: {error.__cause__}", able=False)
        if record is None:
            return Candidate(entry, "proposes no settings that are not known to be wrong", able=False)
        return Candidate(entry, None, record)

    def watch(self, table: CallTable) -> CallTable:
        """Have `table` emptied whenever the records change, so that a hit need not ask."""
        with self._tables_lock:
            self._tables.add(table)
        return table

    def _records_changed(self, operators: set[str] | None) -> None:
        with self._tables_lock:
            self.generation += 1
            tables = list(self._tables)
        for table in tables:
            table.clear()

    def rank(self, entry: Entry) -> Rank:
        """Lower is better. Nothing here depends on the order of installation."""
        position = self._order.index(entry.backend) if entry.backend in self._order else len(self._order)
        kernel = entry.kernel
        return (
            entry.backend == REFERENCE and REFERENCE not in self._order,
            position,
            -kernel.priority,
            isinstance(kernel, Decomposition),
            entry.id,
        )

    def _ranked(self, call: Call) -> list[tuple[Rank, Entry]]:
        key = call.definition.qualified_name, call.dtype
        if key not in self._rankings:
            entries = self.registry.entries(call.definition, call.dtype)
            self._rankings[key] = sorted((self.rank(entry), entry) for entry in entries)
        return self._rankings[key]

    def _cost(self, entry: Entry, call: Call) -> float:
        if type(entry.kernel).cost is Kernel.cost:
            return 0.0
        with blamed_on(entry):
            return entry.kernel.cost(call, self.context(entry.place.device))

    def _obstacle(
        self, entry: Entry, call: Call, device: str, backend: str | None, kernel: str | None
    ) -> str | None:
        if kernel is not None and entry.id != kernel:
            return "another kernel was asked for"
        # A decomposition passes the request on to its members.
        if backend is not None and entry.backend != backend and not isinstance(entry.kernel, Decomposition):
            return "another backend was asked for"
        if entry.place.device != device:
            return f"runs on {entry.place.device}, and the tensors are on {device}"
        if not can_lay_out(entry):
            return f"needs the layout {entry.place.layout!r}"
        for found in self.records.faults(entry):
            if found.rules_out == "kernel":
                return f"known to be wrong: {found.fault}"
        return refusal(call, entry)

    def context(self, device: str, backend: str | None = None) -> Context:
        if (device, backend) not in self._contexts:
            if device not in self.registry.devices:
                if any(found.name == device for found in self.registry.backends):
                    self.registry.backend(device)  # raises with the reason why it is not working
                raise BackendUnavailable(f"no device {device!r}: there is {', '.join(self.registry.devices)}")
            delegates = Delegates(found for _, found in self.registry.delegates if found.device == device)
            self._contexts[device, backend] = Context(
                self.threads,
                self.registry.devices[device],
                self._workspaces[device],
                delegates,
                self.cache_dir,
                partial(_emit, self._run, backend),
            )
        return self._contexts[device, backend]

    def launch(
        self, call: Call, candidate: Candidate, context: Context, packs: dict[Hashable, Any] | None
    ) -> Any:
        """Take a kernel through `prepare` and `reshape`.

        `packs` keeps what `prepare` made, for later calls with the same constants.
        """
        for output in call.outputs:
            check_size(output, f"{call.name}: the result")
        kernel, record = candidate.entry.kernel, candidate.record
        assert record is not None
        packs = {} if packs is None else packs
        with blamed_on(candidate.entry):
            key = (candidate.id, frozen(call.attributes), kernel.packing(call, record, context))
            if key not in packs:
                packs[key] = kernel.prepare(call, record, context)
            return kernel.reshape(call, packs[key], record, context)

    def bind(
        self,
        call: Call,
        candidate: Candidate,
        backend: str | None = None,
        packs: dict[Hashable, Any] | None = None,
    ) -> Executable:
        """A candidate made ready to run on tensors with the shapes and strides of `call`."""
        context = self.context(candidate.entry.place.device, backend)
        received = as_received(call, candidate.entry)
        launch = self.launch(received, candidate, context, packs)
        if candidate.entry.place.layout == CHANNELS_LAST:
            inner = Executable(received, candidate.entry, launch, context)
            return ChannelsLastExecutable(call, received, inner, self.context(HOST.name))
        return Executable(call, candidate.entry, launch, context)


def _why_behind(entry: Entry, rank: Rank, winner: Entry, best: Rank) -> str:
    reasons = (
        "the reference is the last resort",
        f"{winner.backend} comes earlier in `backends`",
        f"priority {entry.kernel.priority} is below {winner.kernel.priority}",
        "a whole kernel comes before a decomposition",
        "equal priority, and a later id",
        "its backend estimates that it is slower",
        "equal priority, and a later id",
    )
    return next(why for why, own, other in zip(reasons, rank, best) if own != other)


def refusal(call: Call, entry: Entry) -> str | None:
    """The kernel's own reason not to serve the call."""
    try:
        reason = entry.kernel.declines(as_received(call, entry))
    except Exception as error:
        return f"raised {type(error).__name__} when asked: {error}"
    return f"declines: {reason}" if reason else None


def _emit(run: Callable[..., Any], backend: str | None, op: Any, *inputs: Any) -> Any:
    return run(op, inputs, backend=backend)
