"""One call of an operator, as the subject of a command."""

from collections.abc import Sequence
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from kernelbay._runtime import Runtime
from kernelbay.checking.data import randomised
from kernelbay.checking.trial import Trial
from kernelbay.cli.output import Answer, Report, table
from kernelbay.cli.tensors import GivenTensor, parse_tensor, parse_value
from kernelbay.dispatch.choice import Choice
from kernelbay.errors import ArgumentError
from kernelbay.ops.op import Op
from kernelbay.records.codec import describe
from kernelbay.records.results import Measurement
from kernelbay.tables import duration
from kernelbay.tensors import Array, Spec
from kernelbay.tuning.comparison import Progress
from kernelbay.tuning.timing import time_one

_PROFILE_SECONDS = 0.3


class OperatorSubject:
    """One call of an operator, with a method for each command that takes one."""

    def __init__(
        self,
        runtime: Runtime,
        name: str,
        arguments: Sequence[str],
        *,
        constants: Sequence[int],
        backend: str | None,
        kernel: str | None,
    ) -> None:
        self._runtime = runtime
        self._constants = constants
        self._backend = backend
        self._kernel = kernel
        given, keywords = _parse_arguments(arguments)
        domain, _, bare_name = name.rpartition(".")
        keywords.setdefault("domain", domain)
        self._op = Op(bare_name, **keywords)
        self._tensors = self._with_random_data(given)
        self._request = runtime.request(self._op, self._tensors, constants, backend=backend, kernel=kernel)
        self._call = self._request.call
        self._device = self._request.device

    def _with_random_data(self, given: list[GivenTensor]) -> list[Array | None]:
        """Replace each `Spec` by random data of the kind that its position takes. Indices are zero."""
        definition = self._runtime.registry.catalog.resolve(self._op).definition
        for formal, tensor in zip(definition.inputs, given):
            if formal.role == "static" and isinstance(tensor, Spec):
                raise ArgumentError(f"{definition.name}: {formal.name!r} needs its values, as in [2,3]")
        blanks: list[Any] = [np.zeros(x.shape, x.dtype) if isinstance(x, Spec) else x for x in given]
        kept = [position for position, tensor in enumerate(given) if not isinstance(tensor, Spec)]
        return randomised(self._runtime.request(self._op, blanks).call, blanks, kept)

    def run(self) -> dict[str, object]:
        """The outputs, named by their positions."""
        prepared = self._runtime.prepare(
            self._op, self._tensors, self._constants, backend=self._backend, kernel=self._kernel
        )
        varying = [tensor for position, tensor in enumerate(self._tensors) if position not in self._constants]
        results = prepared(*varying)
        outputs = results if isinstance(results, tuple) else (results,)
        return {str(position): output for position, output in enumerate(outputs)}

    def explain(self) -> Choice:
        return self._runtime.explain(
            self._op, self._tensors, self._constants, backend=self._backend, kernel=self._kernel
        )

    def tune(self, budget: float | None, progress: Progress) -> Report:
        self._refuse_a_named_kernel("tune")
        return self._runtime.tune(self._op, self._tensors, self._constants, budget=budget, progress=progress)

    def profile(self) -> Report:
        chosen = self.explain().chosen
        started = perf_counter()
        executable = self._runtime.dispatcher.bind(self._call, chosen, self._backend)
        prepare_seconds = perf_counter() - started
        run = partial(executable.compute, self._request.tensors)
        seconds = time_one(self._device, run, _PROFILE_SECONDS).seconds
        routine = getattr(executable.launch, "routine", "")
        row = {
            "kernel": chosen.id,
            "routine": routine,
            "prepare": duration(prepare_seconds),
            "run": duration(seconds),
            "GFLOP/s": f"{self._gflops(seconds):.3g}",
        }
        data = {
            "call": str(self._call),
            "kernel": chosen.id,
            "routine": routine,
            "prepare_seconds": prepare_seconds,
            "seconds": seconds,
            "gflops": self._gflops(seconds),
        }
        return Answer(table(str(self._call), [row]), data)

    def bench(self, budget: float | None, progress: Progress) -> Report:
        self._refuse_a_named_kernel("bench")
        untuned = self._runtime.dispatcher.choose(self._call, self._device.name, use_times=False).chosen
        measurements = self._runtime.tuner.measure(
            self._call, self._request.tensors, self._device.name, budget, progress
        )
        measurements.sort(key=lambda measurement: measurement.seconds or inf)
        default = next(found for found in measurements if found.subject == untuned.id and found.default)
        candidates = [
            {
                "id": measurement.subject,
                "record": measurement.record,
                "default": measurement is default,
                "seconds": measurement.seconds,
                "spread": measurement.spread,
                "error": measurement.error,
                "fault": measurement.fault,
            }
            for measurement in measurements
        ]
        rows = [self._bench_row(measurement, default) for measurement in measurements]
        return Answer(table(str(self._call), rows), {"call": str(self._call), "candidates": candidates})

    def _bench_row(self, measurement: Measurement, default: Measurement) -> dict[str, object]:
        seconds = measurement.seconds
        if not seconds:
            note = measurement.outcome(winner=None)
        elif measurement is default:
            note = "the default"
        else:
            note = ""
        return {
            "kernel": measurement.subject,
            "settings": describe(measurement.record),
            "time": measurement.time,
            "GFLOP/s": f"{self._gflops(seconds):.3g}" if seconds else "",
            "of default": f"{seconds / default.seconds:.2f}×" if seconds and default.seconds else "",
            "error": _error_cell(measurement.error),
            "note": note,
        }

    def verify(self) -> tuple[Report, str | None]:
        """The report, and the fault if there is one."""
        dispatcher = self._runtime.dispatcher
        chosen = self.explain().chosen
        inputs = [None if x is None else self._device.download(x) for x in self._request.tensors]
        trial = Trial(dispatcher, self._call, inputs, self._device, self._constants)
        outcome = trial.check(dispatcher.bind(trial.call, chosen, self._backend))
        fault = None if outcome.fault is None else f"{chosen.id}: {outcome.fault}"
        row = {"kernel": chosen.id, "error": _error_cell(outcome.error), "result": "WRONG" if fault else "ok"}
        data = {"call": str(self._call), "kernel": chosen.id, "error": outcome.error, "fault": outcome.fault}
        return Answer(table(str(self._call), [row]), data), fault

    def _gflops(self, seconds: float) -> float:
        return self._call.work / seconds / 1e9

    def _refuse_a_named_kernel(self, command: str) -> None:
        if self._backend or self._kernel:
            raise ArgumentError(f"{command} compares all candidates; narrow them with --backends NAME,...")


def _parse_arguments(arguments: Sequence[str]) -> tuple[list[GivenTensor], dict[str, Any]]:
    """Split the arguments into the tensors, in order, and the keywords of `Op`, written as NAME=VALUE."""
    tensors = []
    keywords = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals or not name.isidentifier():
            tensors.append(parse_tensor(argument))
        elif name in keywords:
            raise ArgumentError(f"{name!r} is given twice")
        else:
            keywords[name] = parse_value(value)
    return tensors, keywords


def _error_cell(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}"
