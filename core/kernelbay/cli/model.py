"""A model with its feeds, as the subject of a command."""

import os
import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter

from kernelbay._runtime import Runtime
from kernelbay.cli.loading import load
from kernelbay.cli.output import Answer, Report, table
from kernelbay.cli.shapes import Shapes, one_of_each
from kernelbay.cli.tensors import GivenTensor, is_array_file, parse_tensor, read_arrays
from kernelbay.devices.device import HOST
from kernelbay.errors import ArgumentError, KernelbayWarning
from kernelbay.tables import duration
from kernelbay.tensors import Spec
from kernelbay.tuning.comparison import Progress
from kernelbay.tuning.timing import time_one
from kernelbay.tuning.tuner import check_budget

_BENCH_SECONDS = 2.0


class ModelSubject:
    """A loaded model, with a method for each command that takes one."""

    def __init__(
        self,
        runtime: Runtime,
        path: str,
        arguments: Sequence[str],
        *,
        shapes: Sequence[str],
        disable: Sequence[str],
        pins: str | None,
        save_pins: Path | None = None,
        trace: Path | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._pins_to_save = save_pins
        self._trace = trace
        self._tolerance = tolerance
        self._shapes = one_of_each(shapes)
        started = perf_counter()
        self.model = load(runtime, path, disable=disable, pins=pins)
        self._load_seconds = perf_counter() - started
        self._given: dict[str, GivenTensor] = {}
        for argument in arguments:
            for name, tensor in self._named_tensors(argument).items():
                self._add_input(name, tensor)

    def _add_input(self, name: str, tensor: GivenTensor) -> None:
        if name in self.named_inputs:
            raise ArgumentError(f"input {name!r} is given twice")
        if isinstance(tensor, Spec):
            self._shapes[name] = tensor.shape
        else:
            self._given[name] = tensor

    def _named_tensors(self, argument: str) -> dict[str, GivenTensor]:
        """The inputs that one argument gives: NAME=TENSOR, a .npz file of several, or a bare tensor."""
        if "=" in argument and not os.path.isfile(argument):
            name, _, value = argument.partition("=")
            return {name: parse_tensor(value)}
        if not is_array_file(argument):
            tensor = parse_tensor(argument)
            return {self._input_meant_by(argument): tensor}
        arrays = read_arrays(Path(argument))
        return {stored_name or self._input_meant_by(argument): array for stored_name, array in arrays.items()}

    def _input_meant_by(self, argument: str) -> str:
        """The input for a tensor without a name: the only one, or the one that its file is named after."""
        inputs = [value.name for value in self.model.inputs]
        if len(inputs) == 1:
            return inputs[0]
        if Path(argument).stem in inputs:
            return Path(argument).stem
        raise ArgumentError(f"say which input {argument} is, as in NAME={argument}: there are {inputs}")

    @cached_property
    def feeds(self) -> dict[str, object]:
        """The inputs that were given, and made-up ones of matching sizes for the rest."""
        return self.feeds_of({})

    @property
    def named_inputs(self) -> set[str]:
        """The inputs that were given, and the inputs and labels that were given a size."""
        return {*self._given, *self._shapes}

    def feeds_of(self, shapes: Shapes) -> dict[str, object]:
        """As `feeds`, with further shapes for those that are made up."""
        for name in shapes:
            if name in self.named_inputs:
                raise ArgumentError(f"input {name!r} is given twice")
        return self.model.sample_feeds(self._shapes | shapes, given=self._given)

    def run(self) -> dict[str, object]:
        # The user will rely on these results, so a forgotten input is an error unless a shape was given.
        if not self._shapes:
            return self.model.run(self._given)
        unnamed = [name for name in self.feeds if name not in self._given and name not in self._shapes]
        if self._given and unnamed:
            message = f"inputs that were not given are made up: {', '.join(unnamed)}"
            warnings.warn(message, KernelbayWarning, stacklevel=2)
        return self.model.run(self.feeds)

    def explain(self) -> Report:
        if self._pins_to_save:
            self.model.save_pins(self._pins_to_save, self.feeds)
        return self.model.explain(self.feeds)

    def profile(self) -> Report:
        profile = self.model.profile(self.feeds)
        if self._trace:
            profile.save_trace(self._trace)
        return profile

    def tune(self, budget: float | None, progress: Progress) -> Report:
        self.model.tune(self.feeds, budget=budget, progress=progress)
        return self.explain()

    def bench(self, budget: float | None, progress: Progress) -> Report:
        check_budget(budget)
        run = partial(self.model.run, self.feeds)
        first_seconds = HOST.time(run)
        timing = time_one(HOST, run, budget or _BENCH_SECONDS)
        shapes = {name: getattr(feed, "shape", None) for name, feed in self.feeds.items()}
        threads = self.model.runtime.threads
        row = {
            "load": duration(self._load_seconds),
            "first run": duration(first_seconds),
            "run": duration(timing.seconds),
            "spread": f"± {timing.spread / timing.seconds:.1%}",
            "threads": threads,
        }
        data = {
            "shapes": shapes,
            "threads": threads,
            "load_seconds": self._load_seconds,
            "first_seconds": first_seconds,
            "seconds": timing.seconds,
            "spread": timing.spread,
        }
        title = ", ".join(f"{name}{list(shape or ())}" for name, shape in shapes.items())
        return Answer(table(title, [row]), data)

    def verify(self) -> tuple[Report, str | None]:
        """The report, and the fault if there is one."""
        verification = self.model.verify(self.feeds, self._tolerance)
        return verification, None if verification.passed else verification.verdict
