"""The dispatcher: it chooses a kernel for a call, and makes that kernel ready to run."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

from kernelbay.devices.device import HOST
from kernelbay.devices.workspace import Workspace
from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Basis, Candidate, Choice
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.layouts import ChannelsLastExecutable, as_received
from kernelbay.dispatch.ranking import Rank, Ranker
from kernelbay.dispatch.table import CallTable
from kernelbay.errors import BackendUnavailable
from kernelbay.forks import ProcessLock
from kernelbay.kernels.delegates import Delegates
from kernelbay.kernels.kernel import Context
from kernelbay.kernels.record import PerfRecord
from kernelbay.limits import check_size
from kernelbay.ops.call import Call
from kernelbay.ops.op import Op, frozen
from kernelbay.plugins.registry import Entry, Registry
from kernelbay.records.index import RecordIndex
from kernelbay.tensors import CHANNELS_LAST

Packs: TypeAlias = dict[Hashable, Any]
"""What kernels' `prepare` made of one set of constants, kept for later calls with the same ones."""


class Dispatcher:
    """One runtime's kernels, records and workspaces, for all of its devices.

    `run_on_host` serves the operators that kernels themselves call. With it, host tensors stay on the host,
    and tensors on another device stay there.
    """

    def __init__(
        self,
        registry: Registry,
        *,
        backend_order: Sequence[str],
        threads: int,
        cache_dir: Path,
        run_on_host: Callable[..., Any],
        level: str | None = None,
    ) -> None:
        self.registry = registry
        self.backend_order = backend_order
        self.threads = threads
        self.cache_dir = cache_dir
        self.level = level
        """The level of the other machines that code is being prepared for, if any."""
        self.generation = 0
        """Counts the changes to the records. What was chosen under another value may be out of date."""
        self._last_change: dict[str | None, int] = {}
        """The generation of each operator's last change. None stands for every operator."""
        self._run_on_host = run_on_host
        self._workspaces = {name: Workspace(device) for name, device in registry.devices.items()}
        self._contexts: dict[tuple[str, str | None, frozenset[str]], Context] = {}
        self._tables: WeakSet[CallTable] = WeakSet()
        self._lock = ProcessLock()
        self.records = RecordIndex(registry, threads, cache_dir, self._records_changed)
        if level is None:  # What was measured on this machine does not hold on others.
            self.records.reload()
        self._ranker = Ranker(registry, backend_order, self.records, self.context)

    def choose(
        self,
        call: Call,
        device: str,
        backend: str | None = None,
        kernel: str | None = None,
        *,
        use_times: bool = True,
    ) -> Choice:
        """Every kernel for `call`, in order. With `backend` or `kernel`, no other may serve it.

        Without `use_times`, stored times are disregarded. What is known to be wrong is still left out.
        """
        basis = Basis(backend=backend, kernel=kernel, has_backend_order=bool(self.backend_order))
        candidates = self._ranker.candidates(call, device, basis, use_times=use_times)
        return Choice.among(call, tuple(candidates), basis)

    def winner(self, call: Call, device: str, kernel: str | None = None) -> Candidate | None:
        """The kernel that `choose` puts first, without asking the losers. None if no kernel can serve."""
        first = next(self._ranker.candidates(call, device, Basis(kernel=kernel)), None)
        return first if first is not None and first.able else None

    def rank(self, entry: Entry) -> Rank:
        """The kernel's place among the untuned ones."""
        return self._ranker.rank(entry)

    def configs(self, call: Call, entry: Entry, backend: str | None = None) -> Iterator[PerfRecord]:
        """What the kernel proposes for `call`, default first, less the settings known to be wrong."""
        return self._ranker.configs(call, entry, backend)

    def context(self, device: str, backend: str | None = None) -> Context:
        """What kernels on a device work with. The operators that they call run on `backend`, if given."""
        withdrawn = self.registry.withdrawn
        key = (device, backend, withdrawn)
        if key not in self._contexts:
            self._check_device(device)
            self._contexts[key] = Context(
                threads=self.threads,
                device=self.registry.devices[device],
                workspace=self._workspaces[device],
                delegates=Delegates(
                    found
                    for owner, found in self.registry.delegates
                    if found.device == device and owner not in withdrawn
                ),
                cache_dir=self.cache_dir,
                emit=partial(_emit, self._run_on_host, backend),
                level=self.level,
            )
        return self._contexts[key]

    def launch(self, call: Call, candidate: Candidate, context: Context, packs: Packs | None) -> Any:
        """Take a kernel through `prepare` and `reshape`, and give what `reshape` returned."""
        for output in call.outputs:
            check_size(output, f"{call.name}: the result")
        kernel = candidate.entry.kernel
        record = candidate.record
        assert record is not None, "only a winner has settings"
        if packs is None:
            packs = {}
        with blamed_on(candidate.entry):
            key = (candidate.id, frozen(call.attributes), kernel.packing(call, record, context))
            if key not in packs:
                packs[key] = kernel.prepare(call, record, context)
            return kernel.reshape(call, packs[key], record, context)

    def bind(
        self, call: Call, candidate: Candidate, backend: str | None = None, packs: Packs | None = None
    ) -> Executable:
        """A candidate made ready to run on tensors with the shapes and strides of `call`."""
        entry = candidate.entry
        context = self.context(entry.place.device, backend)
        received = as_received(call, entry)
        launch = self.launch(received, candidate, context, packs)
        if entry.place.layout == CHANNELS_LAST:
            inner = Executable(received, entry, launch, context)
            return ChannelsLastExecutable(call, received, inner, self.context(HOST.name))
        return Executable(call, entry, launch, context)

    def watch(self, table: CallTable) -> CallTable:
        """Have `table` emptied whenever the records change, so that a hit need not ask."""
        with self._lock.held():
            self._tables.add(table)
        return table

    def changed_since(self, generation: int, operators: Collection[str]) -> set[str]:
        """Those of the operators whose records have changed after that generation."""
        if self._last_change.get(None, 0) > generation:
            return set(operators)
        return {op for op in operators if self._last_change.get(op, 0) > generation}

    def _records_changed(self, operators: set[str] | None) -> None:
        with self._lock.held():
            changed: Collection[str | None] = [None] if operators is None else operators
            for op in changed:
                self._last_change[op] = self.generation + 1
            self.generation += 1
            tables = list(self._tables)
        for table in tables:
            table.clear()

    def _check_device(self, device: str) -> None:
        if device in self.registry.devices:
            return
        if any(found.name == device for found in self.registry.backends):
            self.registry.backend(device)  # This raises with the reason why the backend is not working.
        raise BackendUnavailable(f"no device {device!r}: there is {', '.join(self.registry.devices)}")


def _emit(run: Callable[..., Any], backend: str | None, op: Op | str, *inputs: Any) -> Any:
    return run(op, inputs, backend=backend)
