"""A model with its feeds, as the subject of a command."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import Any

from kernelbay._runtime import Runtime
from kernelbay.cli.output import Answer, Report, table
from kernelbay.cli.shapes import one_of_each
from kernelbay.cli.tensors import is_array_file, parse_tensor, read_arrays
from kernelbay.devices.device import HOST
from kernelbay.errors import ArgumentError
from kernelbay.tables import duration
from kernelbay.tensors import Spec
from kernelbay.tuning.comparison import Progress
from kernelbay.tuning.timing import time_one
from kernelbay.tuning.tuner import check_budget

_BENCHED = 2.0  # seconds


class ModelSubject:
    def __init__(
        self,
        runtime: Runtime,
        path: str,
        arguments: Sequence[str],
        shapes: Sequence[str],
        disable: Sequence[str],
        pins: str | None,
        save_pins: Path | None = None,
        trace: Path | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._pins_to_save, self._trace, self._tolerance = save_pins, trace, tolerance
        self._shapes: dict[str, Any] = one_of_each(shapes)
        started = perf_counter()
        self.model = runtime.load(path, disable=disable, pins=pins)
        self._load_seconds = perf_counter() - started
        self._given: dict[str, Any] = {}
        for name, tensor in (pair for text in arguments for pair in self._named_tensors(text)):
            if name in self._given or name in self._shapes:
                raise ArgumentError(f"input {name!r} is given twice")
            if isinstance(tensor, Spec):
                self._shapes[name] = tensor.shape
            else:
                self._given[name] = tensor

    def _named_tensors(self, text: str) -> Iterator[tuple[str, Any]]:
        name, equals, value = text.partition("=")
        if equals and not os.path.isfile(text):
            yield name, parse_tensor(value)
            return
        inputs = [value.name for value in self.model.inputs]
        tensors = read_arrays(Path(text)) if is_array_file(text) else {None: parse_tensor(text)}
        for stored_name, tensor in tensors.items():
            if stored_name is None and len(inputs) != 1 and Path(text).stem not in inputs:
                raise ArgumentError(f"say which input {text} is, as in NAME={text}: there are {inputs}")
            yield stored_name or (inputs[0] if len(inputs) == 1 else Path(text).stem), tensor

    @cached_property
    def feeds(self) -> dict[str, Any]:
        """Those given, and made-up ones of matching sizes for the rest."""
        return self.model.sample_feeds(self._shapes, given=self._given)

    def run(self) -> dict[str, Any]:
        # Results are taken at their word, so a forgotten input is not made up unasked.
        return self.model.run(self.feeds if self._shapes else self._given)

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
        first = HOST.time(run)
        seconds, spread = time_one(HOST, run, budget or _BENCHED)
        shapes = {name: getattr(feed, "shape", None) for name, feed in self.feeds.items()}
        threads = self.model.runtime.threads
        row = {"load": duration(self._load_seconds), "first run": duration(first), "run": duration(seconds)}
        row |= {"spread": f"± {spread / seconds:.1%}", "threads": str(threads)}
        data = {"shapes": shapes, "threads": threads, "load_seconds": self._load_seconds}
        data |= {"first_seconds": first, "seconds": seconds, "spread": spread}
        title = ", ".join(f"{name}{list(shape or ())}" for name, shape in shapes.items())
        return Answer(table(title, [row]), data)

    def verify(self) -> tuple[Report, str | None]:
        """The report, and the fault if there is one."""
        verification = self.model.verify(self.feeds, self._tolerance)
        return verification, None if verification.passed else verification.verdict
