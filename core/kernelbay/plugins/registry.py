"""Everything that the working backends offer, with kernels by operator, place and name."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from math import isnan
from typing import Any, NamedTuple, TypeAlias

from kernelbay.devices.device import HOST, Device
from kernelbay.errors import BackendUnavailable, KernelbayWarning, NoKernelError, PluginError, suggestion
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.function import Decomposition, FunctionKernel
from kernelbay.kernels.ids import KernelId
from kernelbay.kernels.kernel import Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops import fused, fused_integers, standard
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import OpDefinition, qualified
from kernelbay.plugins.backend import BUILT_IN, REFERENCE, Backend, Offer
from kernelbay.tensors import EVERY


class Place(NamedTuple):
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


LongTail: TypeAlias = Callable[[str, str], tuple[OpDefinition, list[Kernel]] | None]
"""From the name and domain of an operator that has no definition: one, with its kernels of last resort."""


class Registry:
    def __init__(self, backends: list[Backend], long_tail: LongTail = lambda name, domain: None) -> None:
        self.backends = backends
        self.catalog = Catalog(
            [*standard.definitions(), *fused.definitions(), *fused_integers.definitions()], self._borrow
        )
        self._long_tail = long_tail
        self._borrowed: dict[str, tuple[OpDefinition, list[Kernel]]] = {}
        self.devices: dict[str, Device] = {HOST.name: HOST}
        self.record_types: dict[str, Callable[..., PerfRecord]] = {"base": PerfRecord}
        self.delegates: list[tuple[str, Delegate]] = []
        """Each with its backend's name."""
        self.rewrites: list[Any] = []
        self._kernels: dict[str, list[tuple[str, Kernel]]] = {}
        self._entries: dict[tuple[str, str], list[Entry]] = {}
        self._by_id: dict[KernelId, Entry] = {}
        # In a clash the later backend loses, so ours go first.
        for backend in sorted(
            backends, key=lambda found: (found.name != REFERENCE, found.name not in BUILT_IN)
        ):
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

    def entries(self, definition: OpDefinition, dtype: str) -> list[Entry]:
        """The kernels for an operator and dtype, on every device."""
        op = definition.qualified_name
        if (op, dtype) not in self._entries:
            kernels = [
                *self._kernels.get(op, ()),
                *((REFERENCE, own) for own in self._own_kernels(definition)),
            ]
            self._entries[op, dtype] = [
                Entry(backend, op, Place(kernel.device, dtype, kernel.layout), kernel)
                for backend, kernel in kernels
                if kernel.dtypes is None or dtype in kernel.dtypes
            ]
        return self._entries[op, dtype]

    def __iter__(self) -> Iterator[Entry]:
        names = {*(definition.qualified_name for definition in self.catalog), *self._kernels}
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

    def _borrow(self, name: str, domain: str) -> OpDefinition | None:
        op = qualified(domain, name)
        if op not in self._borrowed and (found := self._long_tail(name, domain)):
            self._borrowed.setdefault(op, found)
        return self._borrowed[op][0] if op in self._borrowed else None

    def _own_kernels(self, definition: OpDefinition) -> Iterator[Kernel]:
        if definition.qualified_name in self._borrowed:
            yield from self._borrowed[definition.qualified_name][1]
        if definition.reference:
            place: dict[str, Any] = {"op": definition.name, "domain": definition.domain}
            yield FunctionKernel(definition.reference, name="definition", priority=0, **place)
        if definition.decompose:
            yield from (Decomposition(definition, device) for device in self.devices)

    def _admit(self, backend: Backend) -> None:
        if backend.status == "ready":
            try:
                _expect_name("the backend's name", backend.name)
                self._check(backend.offer)
            except PluginError as error:
                backend.status, backend.reason, backend.offer = "failed", str(error), Offer()
        if backend.status == "failed":
            origin = f" from {backend.package}" if backend.package else ""
            message = f"backend {backend.name!r}{origin} is skipped: {backend.reason}"
            warnings.warn(message, KernelbayWarning, stacklevel=2)
        offer = backend.offer
        for definition in offer.ops:
            self.catalog.add(definition)
        for kernel in offer.kernels:
            self._kernels.setdefault(qualified(kernel.domain, kernel.op), []).append((backend.name, kernel))
        self.devices |= {device.name: device for device in offer.devices}
        self.record_types |= offer.perf_records
        self.delegates += [(backend.name, delegate) for delegate in offer.delegates]
        self.rewrites += offer.rewrites

    def _check(self, offer: Offer) -> None:
        _expect("kernels", offer.kernels, Kernel)
        _expect("ops", offer.ops, OpDefinition)
        _expect("devices", offer.devices, Device)
        _expect("delegates", offer.delegates, Delegate)
        if offer.rewrites:
            from kernelbay.rewrite.rules import Rule

            _expect("rewrites", offer.rewrites, Rule)
        for kernel in offer.kernels:
            self._check_kernel(kernel)
        for delegate in offer.delegates:
            _expect_name("a delegate's implementation", delegate.implementation)
            _expect_priority(f"delegate {delegate.implementation!r}", delegate.priority)
        for name, constructor in offer.perf_records.items():
            if not callable(constructor):
                raise PluginError(f"record type {name!r} needs a constructor, got {constructor!r}")
        for definition in offer.ops:
            if not definition.reference and not definition.decompose:
                raise PluginError(f"operator {definition.name!r} needs a reference or a decomposition")
        kernels = [
            f"{qualified(kernel.domain, kernel.op)}/{kernel.device}/{dtype}/{kernel.layout}/{kernel.name}"
            for kernel in offer.kernels
            for dtype in kernel.dtypes or EVERY
        ]
        _refuse_repeats("kernel", kernels, ())
        known_ops = (definition.qualified_name for definition in self.catalog)
        _refuse_repeats("operator", [definition.qualified_name for definition in offer.ops], known_ops)
        _refuse_repeats("record type", offer.perf_records, self.record_types)
        _refuse_repeats("device", [device.name for device in offer.devices], self.devices)
        _refuse_repeats("rule", [rule.name for rule in offer.rewrites], (rule.name for rule in self.rewrites))
        known_delegates = (_delegate_key(delegate) for _, delegate in self.delegates)
        _refuse_repeats("delegate", map(_delegate_key, offer.delegates), known_delegates)

    def _check_kernel(self, kernel: Kernel) -> None:
        if not isinstance(getattr(kernel, "op", None), str):
            raise PluginError(f"kernel {type(kernel).__name__} does not name its `op`")
        label = f"kernel {kernel.name!r} for {kernel.op}"
        for field in ("name", "device", "layout"):
            _expect_name(f"{label}: its {field}", getattr(kernel, field))
        _expect_priority(label, kernel.priority)
        if kernel.dtypes is not None and not isinstance(kernel.dtypes, list | tuple | set | frozenset):
            raise PluginError(f"{label}: dtypes is a list of names, as in ['float32'], got {kernel.dtypes!r}")
        for dtype in kernel.dtypes or ():
            if not isinstance(dtype, str) or dtype not in EVERY:
                raise PluginError(f"{label}: no dtype is named {dtype!r}{suggestion(str(dtype), EVERY)}")


def _delegate_key(delegate: Delegate) -> str:
    return f"{delegate.name}/{delegate.device}/{delegate.dtype}/{delegate.tag}/{delegate.implementation}"


def _expect(hook: str, offered: list[Any], kind: type) -> None:
    for item in offered:
        if not isinstance(item, kind):
            raise PluginError(f"kernelbay_{hook} must return {kind.__name__} objects, got {item!r}")


def _expect_name(what: str, name: Any) -> None:
    if not isinstance(name, str) or "/" in name:  # it separates the parts of an id
        raise PluginError(f"{what} must be a string without '/', got {name!r}")


def _expect_priority(label: str, priority: Any) -> None:
    if not isinstance(priority, int | float) or isnan(priority):
        raise PluginError(f"{label}: priority is a number, got {priority!r}")


def _refuse_repeats(what: str, offered: Iterable[Hashable], taken: Iterable[Hashable]) -> None:
    seen = set(taken)
    for key in offered:
        if key in seen:
            raise PluginError(f"{what} {key!r} is already registered")
        seen.add(key)
