"""The checks for a backend, one to each kernel and gemm delegate, and their reports."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any, NamedTuple

from kernelbay._runtime import Runtime
from kernelbay.devices.device import HOST
from kernelbay.dispatch.layouts import can_lay_out
from kernelbay.errors import NoKernelError, suggestion
from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.call import Call
from kernelbay.ops.definition import OpDefinition, qualified
from kernelbay.plugins.backend import REFERENCE
from kernelbay.plugins.registry import Entry, Place
from kernelbay.testing.attempt import Attempt, NotTried
from kernelbay.testing.gemm import GemmKernel, gemm
from kernelbay.testing.generated import ScenarioGenerator
from kernelbay.testing.listed import LARGEST, is_filled, listed_scenarios
from kernelbay.testing.samples import Samples
from kernelbay.testing.scenario import Goal, Scenario


class Failure(NamedTuple):
    """What one kernel did wrong in one dtype."""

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
        if re.search(r"\b(inf|nan)\b", repr(self.scenario.attributes)):
            imports = f"from math import inf, nan\n{imports}"
        return f"{imports}\n# {self.call}\nreproduce({self.kernel!r}, {self.scenario!r})"

    def __str__(self) -> str:
        return f"{self.kernel}: {self.cause}\n{self.reproduction}".rstrip()


@dataclass
class Report:
    """How a kernel did, over all its dtypes."""

    id: str
    passed: int = 0
    """The scenarios that ran and were right."""
    not_tried: int = 0
    """The scenarios that the kernel declined, or that did not apply."""
    failures: list[Failure] = field(default_factory=list)
    """The first for each dtype."""

    def as_json(self) -> dict[str, Any]:
        """Return the report as plain values."""
        fields = ("kernel", "cause", "call", "reproduction")
        failures = [{name: getattr(failure, name) for name in fields} for failure in self.failures]
        return vars(self) | {"failures": failures}


@dataclass(frozen=True)
class Check:
    """The conformance test of one kernel, which has an entry in the registry for each of its dtypes."""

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
        """Try the kernel in each of its dtypes, and say how it did."""
        if self.definition is None:
            return Report(self.id, failures=[Failure(self.id, "no such operator is defined")])
        if not self.entries:
            return Report(self.id, failures=[Failure(self.id, "its operator takes none of its dtypes")])
        report = Report(self.id)
        never_run = []
        for entry in self.entries:
            sweep = _Sweep(self, entry, Samples(self.definition, entry.place.dtype))
            failure = sweep.first_failure()
            report.passed += sweep.passed
            report.not_tried += sweep.excuses.total()
            if failure:
                report.failures.append(failure)
            elif not sweep.passed:
                never_run.append(Failure(entry.id, f"was never run: {sweep.usual_excuse}"))
        # A kernel that lists its dtypes vouches for each. One that does not must have run in some.
        if self.entries[0].kernel.dtypes is not None or len(never_run) == len(self.entries):
            report.failures += never_run
        return report


class _Sweep:
    """Puts one kernel in one dtype through the listed scenarios, and then the generated ones."""

    def __init__(self, check: Check, entry: Entry, samples: Samples) -> None:
        self._check = check
        self._entry = entry
        self._samples = samples
        self._bases: dict[int, Scenario] = {}
        """For each case, the first plain scenario that the kernel passed."""
        self.passed = 0
        self.excuses: Counter[str] = Counter()
        """Why scenarios were not tried, and how often."""

    @property
    def usual_excuse(self) -> str:
        if not can_lay_out(self._entry):
            return f"there are no cases in the layout {self._entry.place.layout!r}"
        if not self.excuses:
            return "its operator has no case of this dtype and size"
        return self.excuses.most_common(1)[0][0]

    def first_failure(self) -> Failure | None:
        if not can_lay_out(self._entry):
            return None
        was_run: dict[str, bool] = {}  # several goals may lead to one scenario
        for goal in self._sampled_goals():
            for scenario in goal:
                key = repr(scenario)
                if key not in was_run:
                    try:
                        if failure := self._failure_in(scenario):
                            return failure
                        was_run[key] = True
                    except NotTried as excuse:
                        self.excuses[str(excuse)] += 1
                        was_run[key] = False
                if was_run[key]:
                    break
        return None

    def _sampled_goals(self) -> Iterator[Goal]:
        """A sample may miss the few scenarios that a kernel takes. The first of those is then tried too."""
        yield from islice(self._goals(), 0, None, self._check.every)
        if self._check.every > 1:
            yield from takewhile(lambda _: not self.passed, self._goals())

    def _goals(self) -> Iterator[Goal]:
        for scenario in listed_scenarios(self._samples, self._check.largest):
            yield [scenario]
        # By now the listed scenarios have run, so the bases are known.
        bases = list(self._bases.values())
        yield from ScenarioGenerator(self._samples, bases, self._check.largest).goals()

    def _failure_in(self, scenario: Scenario) -> Failure | None:
        """Raises `NotTried`."""
        attempt = Attempt(self._check.runtime.dispatcher, self._entry, self._samples, scenario)
        if fault := attempt.fault():
            return Failure(self._entry.id, fault, _described(attempt.call), scenario)
        self.passed += 1
        if scenario == Scenario(scenario.case, scenario.sizes) and is_filled(attempt.call):
            self._bases.setdefault(scenario.case, scenario)
        return None


def checks(
    backend: str,
    *,
    runtime: Runtime | None = None,
    largest: int = LARGEST,
    every: int = 1,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    precision: str | None = None,
) -> list[Check]:
    """A check for each of the backend's kernels and gemm delegates.

    largest: the most elements in a tensor. A slow backend asks for fewer.
    every: try one scenario in so many, for a backend that is slower still.
    ops, dtypes: only these; the delegates' operator is "gemm".
    precision: only the kernels that declare this one.
    """
    runtime = runtime or Runtime()
    found = []
    for definition, kernel, entries in _kernels(runtime, backend):
        op = qualified(kernel.domain, kernel.op)
        wanted = [entry for entry in entries if dtypes is None or entry.place.dtype in dtypes]
        is_asked_for = ops is None or kernel.op in ops or op in ops
        has_precision = precision is None or kernel.precision == precision
        # A kernel without entries is a mistake, which its check reports.
        if is_asked_for and has_precision and (wanted or not entries):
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
        raise AssertionError(f"{kernel}: {_described(attempt.call)}: {fault}")


def _kernels(runtime: Runtime, backend: str) -> Iterator[tuple[OpDefinition | None, Kernel, list[Entry]]]:
    """Each kernel of the backend with its definition and entries, and its gemm delegates as kernels."""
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
    registered = {id(entries[0].kernel) for entries in grouped.values()}
    for kernel in offer.kernels:
        if id(kernel) not in registered:
            op = qualified(kernel.domain, kernel.op)
            definition = registry.catalog.find(op) if op in registry.catalog else None
            yield definition, kernel, []
    for delegate in offer.delegates:
        if delegate.name == "gemm":
            kernel = GemmKernel(delegate, runtime.dispatcher.context(delegate.device, backend))
            places = [Place(kernel.device, dtype, kernel.layout) for dtype in kernel.dtypes or ()]
            yield gemm, kernel, [Entry(backend, gemm.qualified_name, place, kernel) for place in places]


def _described(call: Call) -> str:
    """The call with its attributes, on one line."""
    attributes = [f"{name}={value!r}" for name, value in call.attributes.items() if value is not None]
    return " ".join(" ".join([str(call), *attributes]).split())
