"""Everything that the working backends offer, with kernels by operator, place and name."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from kernelbay.devices.device import HOST, Device
from kernelbay.errors import BackendUnavailable, KernelbayWarning, NoKernelError, PluginError, suggestion
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.function import Decomposition, FunctionKernel
from kernelbay.kernels.ids import KernelId
from kernelbay.kernels.kernel import Kernel
from kernelbay.kernels.lazy import LazyKernels
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops import fused, fused_attention, fused_integers, fused_packed, integer_winograd, standard
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import OpDefinition, qualified
from kernelbay.ops.precision import HIGHEST
from kernelbay.plugins.backend import REFERENCE, Backend, Offer
from kernelbay.plugins.checks import (
    borrows_a_name,
    check_backend,
    check_kernels,
    delegate_key,
    refuse_repeats,
)
from kernelbay.plugins.compilers import GROUP, GroupCompiler, group_id
from kernelbay.tensors import EVERY

if TYPE_CHECKING:
    from kernelbay.rewrite.rules import Rule

T = TypeVar("T")


class Place(NamedTuple):
    """What a kernel is registered for, apart from its operator."""

    device: str
    dtype: str
    layout: str


class Entry(NamedTuple):
    """A kernel at one place."""

    backend: str
    op: str
    place: Place
    kernel: Kernel

    @property
    def kernel_id(self) -> KernelId:
        place = self.place
        return KernelId(
            backend=self.backend,
            op=self.op,
            device=place.device,
            dtype=place.dtype,
            layout=place.layout,
            name=self.kernel.name,
        )

    @property
    def id(self) -> str:
        """The text of `kernel_id`."""
        return str(self.kernel_id)

    @property
    def is_reference(self) -> bool:
        """Whether the kernel belongs to the reference, against which all others are checked."""
        return self.backend == REFERENCE


class _GroupKernel(Kernel):
    """Runs a group of a model's nodes as one step."""

    domain, _, op = GROUP.partition(".")

    def __init__(self, name: str, precision: str) -> None:
        self.name = name
        self.precision = precision


def group_entry(kernel_id: KernelId, precision: str = HIGHEST) -> Entry:
    """What stands for a way to run groups, where reports and pins expect a kernel."""
    place = Place(kernel_id.device, kernel_id.dtype, kernel_id.layout)
    return Entry(kernel_id.backend, GROUP, place, _GroupKernel(kernel_id.name, precision))


class OfferedCompiler(NamedTuple):
    """A backend's compiler of groups."""

    compiler: GroupCompiler
    entry: Entry
    package: str


LongTail: TypeAlias = Callable[[str, str], tuple[OpDefinition, list[Kernel]] | None]
"""From the name and domain of an operator that has no definition: one, with its kernels of last resort."""


class Registry:
    """Checks and holds what the backends offer. One that offers anything faulty is skipped whole."""

    def __init__(self, backends: list[Backend], long_tail: LongTail = lambda name, domain: None) -> None:
        self.backends = backends
        modules = (fused, fused_attention, fused_integers, integer_winograd, fused_packed)
        own = [found for module in modules for found in module.definitions()]
        self.catalog = Catalog(standard.common_definitions() + own, self._borrow, more=standard.definitions)
        self._long_tail = long_tail
        self._borrowed: dict[str, tuple[OpDefinition, list[Kernel]]] = {}
        self.devices: dict[str, Device] = {HOST.name: HOST}
        self.record_types: dict[str, Callable[..., PerfRecord]] = {"base": PerfRecord}
        self.delegates: list[tuple[str, Delegate]] = []
        """Each with its backend's name."""
        self.rewrites: list[Rule] = []
        self.compilers: dict[str, OfferedCompiler] = {}
        """By their ids."""
        self.withdrawn: frozenset[str] = frozenset()
        """The backends that were admitted, and have since turned out to be unavailable."""
        self._kernels: dict[str, list[tuple[str, Kernel]]] = {}
        self._lazy_kernels: dict[str, list[tuple[str, LazyKernels]]] = {}
        self._entries: dict[tuple[str, str], list[Entry]] = {}
        self._by_id: dict[KernelId, Entry] = {}
        for backend in backends:
            if backend.status == "ready":
                with _skipped_if_faulty(backend):
                    check_backend(backend)
        for backend in _in_order_of_admission(backends):
            self._admit(backend)

    def backend(self, name: str) -> Backend:
        """The working backend of this name. Raises with the reason if there is none."""
        claims = [backend for backend in self.backends if backend.name == name]
        if not claims:
            names = sorted({backend.name for backend in self.backends})
            raise NoKernelError(
                f"no backend {name!r}: installed are {', '.join(names)}{suggestion(name, names)}"
            )
        for backend in claims:
            if backend.status == "ready":
                return backend
        raise BackendUnavailable(f"backend {name!r} is {claims[0].status}: {claims[0].reason}")

    def withdraw_hindered(self) -> list[Backend]:
        """Ask each working backend for its obstacle, and give those that have one and so are withdrawn."""
        hindered = []
        for backend in self.backends:
            if backend.status == "ready" and (reason := backend.offer.obstacle()):
                backend.status = "unavailable"
                backend.reason = reason
                self.withdrawn |= {backend.name}
                hindered.append(backend)
        return hindered

    def despite_withdrawals(self, work: Callable[[], T]) -> T:
        """Do `work`, and do it again if it fails on a backend that then turns out to be unavailable."""
        while True:
            withdrawn_before = self.withdrawn
            try:
                return work()
            except BackendUnavailable:
                for backend in self.withdraw_hindered():
                    message = f"backend {backend.name!r} is unavailable: {backend.reason}"
                    warnings.warn(message, KernelbayWarning, stacklevel=2)
                if self.withdrawn == withdrawn_before:
                    raise

    def entries(self, definition: OpDefinition, dtype: str) -> list[Entry]:
        """The kernels for an operator and dtype, on every device."""
        op = definition.qualified_name
        if (op, dtype) not in self._entries:
            kernels = [
                *self._offered_kernels(op),
                *((REFERENCE, own) for own in self._own_kernels(definition)),
            ]
            self._entries[op, dtype] = [
                Entry(backend, op, Place(kernel.device, dtype, kernel.layout), kernel)
                for backend, kernel in kernels
                if kernel.dtypes is None or dtype in kernel.dtypes
            ]
        return self._entries[op, dtype]

    def __iter__(self) -> Iterator[Entry]:
        names = {
            *(definition.qualified_name for definition in self.catalog),
            *self._kernels,
            *self._lazy_kernels,
        }
        for definition in (self.catalog.find(name) for name in sorted(names) if name in self.catalog):
            yield from self.entries_of(definition)

    def entries_of(self, definition: OpDefinition) -> Iterator[Entry]:
        """The kernels for an operator, in each of its dtypes."""
        principal = [formal for formal in definition.inputs if formal.group == "T"] or definition.inputs
        for dtype in principal[0].dtypes if principal else EVERY:
            yield from self.entries(definition, dtype)

    def entry(self, kernel_id: str) -> Entry:
        """The kernel that an id names."""
        parsed = KernelId.parse(kernel_id)
        try:
            self.backend(parsed.backend)
        except (NoKernelError, BackendUnavailable) as error:
            raise type(error)(f"kernel {kernel_id!r} is not available: {error}") from None
        if kernel_id in self.compilers:
            return self.compilers[kernel_id].entry
        entries = (
            self.entries(self.catalog.find(parsed.op), parsed.dtype) if parsed.op in self.catalog else []
        )
        known = {entry.id: entry for entry in entries}
        if kernel_id not in known and (parsed.backend, parsed.name) == (REFERENCE, "onnx.reference"):
            # Pins that were stored before the operator had a definition mean the reference of today.
            place = Place(parsed.device, parsed.dtype, parsed.layout)
            for entry in entries:
                if entry.backend == REFERENCE and entry.place == place:
                    return entry
        if kernel_id not in known:
            raise NoKernelError(f"no kernel {kernel_id!r} is installed{suggestion(kernel_id, known)}")
        return known[kernel_id]

    def entry_of(self, kernel_id: KernelId) -> Entry:
        """As `entry`, for an id that plans ask for again and again."""
        if kernel_id not in self._by_id:
            self._by_id[kernel_id] = self.entry(str(kernel_id))
        return self._by_id[kernel_id]

    def _offered_kernels(self, op: str) -> list[tuple[str, Kernel]]:
        """Each with its backend's name. Lazy ones are checked only now, so a fault in them is an error."""
        offered = list(self._kernels.get(op, ()))
        for backend, lazy in self._lazy_kernels.get(op, ()):
            try:
                offered += [(backend, kernel) for kernel in lazy.of(op)]
                check_kernels([kernel for owner, kernel in offered if owner == backend])
            except Exception as error:
                raise PluginError(f"backend {backend!r} cannot give its kernels for {op}: {error}") from error
        return offered

    def _borrow(self, name: str, domain: str) -> OpDefinition | None:
        op = qualified(domain, name)
        if op not in self._borrowed and (found := self._long_tail(name, domain)):
            self._borrowed.setdefault(op, found)
        return self._borrowed[op][0] if op in self._borrowed else None

    def _own_kernels(self, definition: OpDefinition) -> Iterator[Kernel]:
        """The kernels that come with a definition. They count as the reference's."""
        if definition.qualified_name in self._borrowed:
            yield from self._borrowed[definition.qualified_name][1]
        if definition.reference:
            yield FunctionKernel(
                definition.reference,
                op=definition.name,
                domain=definition.domain,
                name="definition",
                priority=0,
            )
        if definition.decompose:
            yield from (Decomposition(definition, device) for device in self.devices)

    def _admit(self, backend: Backend) -> None:
        with _skipped_if_faulty(backend):
            self._refuse_clashes(backend.offer)
        if backend.status == "failed":
            origin = f" from {backend.package}" if backend.package else ""
            message = f"backend {backend.name!r}{origin} is skipped: {backend.reason}"
            warnings.warn(message, KernelbayWarning, stacklevel=2)
        offer = backend.offer
        for definition in offer.ops:
            self.catalog.add(definition)
        for lazy in offer.lazy_kernels:
            for op in lazy.ops:
                self._lazy_kernels.setdefault(op, []).append((backend.name, lazy))
        for kernel in offer.loaded_kernels:
            self._kernels.setdefault(qualified(kernel.domain, kernel.op), []).append((backend.name, kernel))
        self.devices |= {device.name: device for device in offer.devices}
        self.record_types |= offer.perf_records
        self.delegates += [(backend.name, delegate) for delegate in offer.delegates]
        self.rewrites += offer.rewrites
        for compiler in offer.group_compilers:
            entry = group_entry(group_id(backend.name, compiler.name), compiler.precision)
            self.compilers[entry.id] = OfferedCompiler(compiler, entry, backend.package)

    def _refuse_clashes(self, offer: Offer) -> None:
        refuse_repeats(
            "operator",
            [definition.qualified_name for definition in offer.ops],
            taken=[definition.qualified_name for definition in self.catalog] if offer.ops else (),
        )
        refuse_repeats("record type", offer.perf_records, taken=self.record_types)
        refuse_repeats("device", [device.name for device in offer.devices], taken=self.devices)
        refuse_repeats(
            "rule", [rule.name for rule in offer.rewrites], taken=[rule.name for rule in self.rewrites]
        )
        refuse_repeats(
            "delegate",
            [delegate_key(delegate) for delegate in offer.delegates],
            taken=[delegate_key(delegate) for _, delegate in self.delegates],
        )


def _in_order_of_admission(backends: list[Backend]) -> list[Backend]:
    """In a clash the later backend loses. So the reference goes first, and last any that borrows a name."""
    names = {backend.name for backend in backends}

    def order(backend: Backend) -> tuple[bool, bool]:
        return backend.name != REFERENCE, borrows_a_name(backend.offer, names - {backend.name})

    return sorted(backends, key=order)


@contextmanager
def _skipped_if_faulty(backend: Backend) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        backend.status = "failed"
        backend.reason = str(error)
        backend.offer = Offer()
