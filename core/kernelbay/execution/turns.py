"""Repeating the body of a Loop or a Scan on one plan, with little more than its replay in each turn."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice, repeat
from typing import Any

import numpy as np

from kernelbay.execution.stage import ReadyPlan
from kernelbay.graph.ir import Graph
from kernelbay.tensors import Array


class PlannedTurns:
    """A `Repeater` for a body that one plan holds whole. What it reads from outside comes from `values`."""

    def __init__(
        self, body: Graph, ready: ReadyPlan, values: Mapping[str, Any], constants: Mapping[str, Array]
    ) -> None:
        self._body = body
        self._ready = ready
        self._values = values
        self._constants = constants

    def __call__(
        self,
        inputs: Sequence[Iterable[Array]],
        outputs: Sequence[Iterable[Array]],
        *,
        most: int,
        has_condition: bool,
    ) -> int:
        executor = self._ready.executor
        plan = executor.plan
        given = {info.name: arrays for info, arrays in zip(self._body.inputs, inputs)}
        operands = [
            given[name] if name in given else repeat(dense)
            for name, dense in zip(self._ready.template.inputs.keys, self._ready.dense_inputs(self._values))
        ]
        # The positions of the arrays in a turn's buffers, where the workspace comes first.
        positions = {name: 1 + number for number, name in enumerate(self._ready.template.inputs.keys)}

        # The plan writes straight into the first output that has a result's name.
        targets: dict[int, Iterable[Array]] = {}
        others = []
        for info, arrays in zip(self._body.outputs, outputs):
            buffer = plan.computed_results.get(info.name)
            if buffer is None or buffer in targets:
                others.append((info.name, arrays))
            else:
                targets[buffer] = arrays
                positions[info.name] = buffer
        for buffer, spec in enumerate(plan.fresh, start=1 + len(operands)):
            operands.append(targets.get(buffer) or repeat(np.empty(spec.shape, spec.dtype)))

        # Any other output is copied. Its arrays, and a source that the plan lacks, follow the plan's buffers.
        extras: list[Iterable[Array]] = []
        first_extra = 1 + len(operands) + len(plan.slot_offsets)

        def add_extra(arrays: Iterable[Array]) -> int:
            extras.append(arrays)
            return first_extra + len(extras) - 1

        copies = []
        for name, arrays in others:
            if name not in given and name not in plan.computed_results:
                source = add_extra(repeat(self._unchanging(name).ravel()))
            else:
                if name not in positions:
                    positions[name] = add_extra(given[name])
                source = positions[name]
            copies.append((add_extra(arrays), source))

        condition = None
        if has_condition:
            name = self._body.outputs[0].name
            condition = positions[name] if name in plan.computed_results else copies[0][0]
        done = 0
        with closing(executor.run_each(operands, extras)) as turns:
            for buffers in islice(turns, most):
                done += 1
                if copies:  # Even an empty loop would show in the time of a small body.
                    for destination, source in copies:
                        buffers[destination][:] = buffers[source]
                if condition is not None and not buffers[condition].item():
                    break
        return done

    def _unchanging(self, name: str) -> Array:
        """An output that is the same in every turn."""
        folded = self._ready.executor.plan.constant_results
        if name in folded:
            return folded[name]
        array: Array = self._values[name] if name in self._values else self._constants[name]
        return array
