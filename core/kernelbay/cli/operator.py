"""One call of an operator, as the subject of a command."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from kernelbay._runtime import Runtime
from kernelbay.checking.data import randomised
from kernelbay.checking.trial import Trial
from kernelbay.cli.output import Answer, Report, table
from kernelbay.cli.tensors import parse_tensor, parse_value
from kernelbay.errors import ArgumentError
from kernelbay.ops.op import Op
from kernelbay.records.codec import describe
from kernelbay.records.results import Measurement
from kernelbay.tables import duration
from kernelbay.tensors import Spec
from kernelbay.tuning.comparison import Progress
from kernelbay.tuning.timing import time_one

_PROFILED = 0.3  # seconds


class OperatorSubject:
    def __init__(
        self,
        runtime: Runtime,
        name: str,
        arguments: Sequence[str],
        constants: Sequence[int],
        backend: str | None,
        kernel: str | None,
    ) -> None:
        self._runtime = runtime
        self._constants = constants
        self._asked = {"backend": backend, "kernel": kernel}
        named = [text.partition("=") for text in arguments if text.partition("=")[0].isidentifier()]
        attributes = {key: parse_value(value) for key, equals, value in named if equals}
        given = [parse_tensor(text) for text in arguments if text.partition("=")[0] not in attributes]
        domain, _, bare = name.rpartition(".")
        self._op = Op(bare, **{"domain": domain, **attributes})
        self._tensors = self._filled(given)
        self._request = runtime.request(self._op, self._tensors, constants, **self._asked)
        self._call, self._device = self._request.call, self._request.device

    def _filled(self, given: list[Any]) -> list[Any]:
        """Random data in place of each `Spec`, of the kind that its position takes. Indices are zero."""
        definition = self._runtime.registry.catalog.resolve(self._op).definition
        blanks = [np.zeros(x.shape, x.dtype) if isinstance(x, Spec) else x for x in given]
        kept = [position for position, x in enumerate(given) if not isinstance(x, Spec)]
        for position, formal in enumerate(definition.inputs[: len(given)]):
            if formal.role == "static" and position not in kept:
                raise ArgumentError(f"{definition.name}: {formal.name!r} needs its values, as in [2,3]")
        return randomised(self._runtime.request(self._op, blanks).call, blanks, kept)

    def run(self) -> dict[str, Any]:
        varying = [x for position, x in enumerate(self._tensors) if position not in self._constants]
        results = self._runtime.prepare(self._op, self._tensors, self._constants, **self._asked)(*varying)
        return {str(n): y for n, y in enumerate(results if isinstance(results, tuple) else [results])}

    def explain(self) -> Any:
        return self._runtime.explain(self._op, self._tensors, self._constants, **self._asked)

    def tune(self, budget: float | None, progress: Progress) -> Report:
        self._refuse_asking("tune")
        return self._runtime.tune(self._op, self._tensors, self._constants, budget=budget, progress=progress)

    def profile(self) -> Report:
        chosen, started = self.explain().chosen, perf_counter()
        executable = self._runtime.dispatcher.bind(self._call, chosen, self._asked["backend"])
        prepared = perf_counter() - started
        run = partial(executable.compute, self._request.tensors)
        seconds = time_one(self._device, run, _PROFILED).seconds
        names = {"kernel": chosen.id, "routine": getattr(executable.launch, "routine", "")}
        gflops = self._call.work / seconds / 1e9
        row = names | {"prepare": duration(prepared), "run": duration(seconds), "GFLOP/s": f"{gflops:.3g}"}
        data = {"call": str(self._call), **names, "prepare_seconds": prepared, "seconds": seconds}
        return Answer(table(str(self._call), [row]), data | {"gflops": gflops})

    def bench(self, budget: float | None, progress: Progress) -> Report:
        self._refuse_asking("bench")
        untuned = self._runtime.dispatcher.choose(self._call, self._device.name, use_times=False).chosen.id
        found = self._runtime.tuner.measure(
            self._call, self._request.tensors, self._device.name, budget, progress
        )
        found.sort(key=lambda measurement: measurement.seconds or float("inf"))
        default = next(one for one in found if one.subject == untuned and one.default)
        data = [
            {"id": one.subject, "record": one.record, "default": one is default}
            | {field: getattr(one, field) for field in ("seconds", "spread", "error", "fault")}
            for one in found
        ]
        rows = [self._bench_row(one, default) for one in found]
        return Answer(table(str(self._call), rows), {"call": str(self._call), "candidates": data})

    def _bench_row(self, found: Measurement, default: Measurement) -> dict[str, object]:
        seconds = found.seconds
        note = "the default" if found is default else ""
        return {
            "kernel": found.subject,
            "settings": describe(found.record),
            "time": found.time,
            "GFLOP/s": seconds and f"{self._call.work / seconds / 1e9:.3g}",
            "of default": seconds and default.seconds and f"{seconds / default.seconds:.2f}×",
            "error": None if found.error is None else f"{found.error:.1e}",
            "note": note if seconds else found.outcome(None),
        }

    def verify(self) -> tuple[Report, str | None]:
        """The report, and the fault if there is one."""
        dispatcher, chosen = self._runtime.dispatcher, self.explain().chosen
        inputs = [x if x is None else self._device.download(x) for x in self._request.tensors]
        trial = Trial(dispatcher, self._call, inputs, self._device, self._constants)
        error, fault = trial.check(dispatcher.bind(trial.call, chosen, self._asked["backend"]))
        row = {"kernel": chosen.id, "error": error and f"{error:.1e}", "result": "WRONG" if fault else "ok"}
        data = {"call": str(self._call), "kernel": chosen.id, "error": error, "fault": fault}
        return Answer(table(str(self._call), [row]), data), fault and f"{chosen.id}: {fault}"

    def _refuse_asking(self, command: str) -> None:
        if any(self._asked.values()):
            raise ArgumentError(f"{command} compares all candidates; narrow them with --backends NAME,...")
