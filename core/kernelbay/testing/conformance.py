"""The checks for a backend, one to each kernel and gemm delegate, and their reports."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from kernelbay._runtime import Runtime
from kernelbay.devices.device import HOST
from kernelbay.dispatch.layouts import can_lay_out
from kernelbay.errors import NoKernelError, suggestion
from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.definition import OpDefinition, qualified
from kernelbay.plugins.backend import REFERENCE
from kernelbay.plugins.registry import Entry, Place
from kernelbay.testing.attempt import Attempt, NotTried
from kernelbay.testing.gemm import GemmKernel, gemm
from kernelbay.testing.samples import Samples
from kernelbay.testing.scenarios import LARGEST, Scenario, scenarios


class Failure(NamedTuple):
    kernel: str
    cause: str
    call: str = ""
    scenario: Scenario | None = None

    @property
    def reproduction(self) -> str:
        """Python that fails in the same way."""
        if self.scenario is None:
            return ""
        imports = "from kernelbay.testing import Scenario, reproduce"
        return f"{imports}\n# {self.call}\nreproduce({self.kernel!r}, {self.scenario!r})"

    def __str__(self) -> str:
        return f"{self.kernel}: {self.cause}\n{self.reproduction}".rstrip()


@dataclass
class Report:
    id: str
    passed: int = 0
    """The scenarios that ran and were right."""
    not_tried: int = 0
    failures: list[Failure] = field(default_factory=list)
    """The first for each dtype."""

    def as_json(self) -> dict[str, Any]:
        fields = ("kernel", "cause", "call", "reproduction")
        failures = [{name: getattr(failure, name) for name in fields} for failure in self.failures]
        return vars(self) | {"failures": failures}


@dataclass(frozen=True)
class Check:
    """A kernel, with an entry for each of its dtypes."""

    id: str
    runtime: Runtime = field(repr=False)
    definition: OpDefinition | None = field(repr=False)
    entries: list[Entry] = field(repr=False)
    largest: int = LARGEST
    every: int = 1

    def run(self) -> None:
        """Raise an AssertionError, with lines that reproduce it, unless the kernel conforms."""
        __tracebackhide__ = True
        if failures := self.report().failures:
            raise AssertionError("\n\n".join(map(str, failures)))

    def report(self) -> Report:
        report = Report(self.id)
        if self.definition is None or not self.entries:
            cause = (
                "its operator takes none of its dtypes" if self.definition else "no such operator is defined"
            )
            return Report(self.id, failures=[Failure(self.id, cause)])
        untested = [
            self._try(entry, Samples(self.definition, entry.place.dtype), report) for entry in self.entries
        ]
        # A kernel that lists its dtypes vouches for each. One that does not must have run in some.
        if self.entries[0].kernel.dtypes is not None or all(untested):
            report.failures += filter(None, untested)
        return report

    def _try(self, entry: Entry, samples: Samples, report: Report) -> Failure | None:
        """Add to the report. Returns why, if the kernel was never run."""
        if not can_lay_out(entry):
            return Failure(
                entry.id, f"was never run: there are no cases in the layout {entry.place.layout!r}"
            )
        excuses: Counter[str] = Counter()
        before = report.passed
        for scenario in islice(scenarios(samples, self.largest), 0, None, self.every):
            attempt = Attempt(self.runtime.dispatcher, entry, samples, scenario)
            try:
                if fault := attempt.fault():
                    report.failures.append(Failure(entry.id, fault, _described(attempt), scenario))
                    return None
                report.passed += 1
            except NotTried as excuse:
                excuses[str(excuse)] += 1
                report.not_tried += 1
        cause = excuses.most_common(1)[0][0] if excuses else "its operator has no case of this dtype and size"
        return None if report.passed > before else Failure(entry.id, f"was never run: {cause}")


def checks(
    backend: str,
    *,
    runtime: Runtime | None = None,
    largest: int = LARGEST,
    every: int = 1,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
) -> list[Check]:
    """A check for each of the backend's kernels and gemm delegates.

    largest: the most elements in a tensor. A slow backend asks for fewer.
    every: try one scenario in so many, for a backend that is slower still.
    ops, dtypes: only these; the delegates' operator is "gemm".
    """
    runtime = runtime or Runtime()
    found = []
    for definition, kernel, entries in _kernels(runtime, backend):
        op = qualified(kernel.domain, kernel.op)
        wanted = [entry for entry in entries if dtypes is None or entry.place.dtype in dtypes]
        if (ops is None or {kernel.op, op} & {*ops}) and (wanted or not entries):
            dtype = ",".join(kernel.dtypes or ["*"])
            name = Entry(backend, op, Place(kernel.device, dtype, kernel.layout), kernel).id
            found.append(Check(name, runtime, definition, wanted, largest, every))
    return sorted(found, key=lambda check: check.id)


def reproduce(kernel: str, scenario: Scenario, *, runtime: Runtime | None = None) -> None:
    """Try the kernel with this id in one scenario, and raise an AssertionError if it is wrong."""
    runtime = runtime or Runtime()
    known = {
        entry.id: (definition, entry)
        for definition, _, entries in _kernels(runtime, kernel.partition("/")[0])
        for entry in entries
        if definition
    }
    if kernel not in known:
        raise NoKernelError(f"no kernel {kernel!r} is installed{suggestion(kernel, known)}")
    definition, entry = known[kernel]
    attempt = Attempt(runtime.dispatcher, entry, Samples(definition, entry.place.dtype), scenario)
    if fault := attempt.fault():
        raise AssertionError(f"{kernel}: {_described(attempt)}: {fault}")


def _kernels(runtime: Runtime, backend: str) -> Iterator[tuple[OpDefinition | None, Kernel, list[Entry]]]:
    registry = runtime.registry
    offer = registry.backend(backend).offer
    grouped: dict[tuple[str, ...], list[Entry]] = {}
    for entry in registry:
        kernel = entry.kernel
        # A decomposition for another device needs that device's backend, and is checked as its members are.
        if entry.backend == backend and (backend != REFERENCE or kernel.device == HOST.name):
            place = (kernel.device, kernel.layout, str(kernel.dtypes))
            grouped.setdefault((entry.backend, entry.op, kernel.name, *place), []).append(entry)
    for entries in grouped.values():
        yield registry.catalog.find(entries[0].op), entries[0].kernel, entries
    listed = {id(entries[0].kernel) for entries in grouped.values()}
    for kernel in offer.kernels:
        if id(kernel) not in listed:
            op = qualified(kernel.domain, kernel.op)
            yield registry.catalog.find(op) if op in registry.catalog else None, kernel, []
    for delegate in offer.delegates:
        if delegate.name == "gemm":
            kernel = GemmKernel(delegate, runtime.dispatcher.context(delegate.device, backend))
            places = [Place(kernel.device, dtype, kernel.layout) for dtype in kernel.dtypes or ()]
            yield gemm, kernel, [Entry(backend, gemm.qualified_name, place, kernel) for place in places]


def _described(attempt: Attempt) -> str:
    call = attempt.call
    attributes = [f"{name}={value!r}" for name, value in call.attributes.items() if value is not None]
    return " ".join(" ".join([str(call), *attributes]).split())
