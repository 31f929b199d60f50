"""The turns of a Loop or a Scan: one by one at first, and in blocks once the state keeps its shapes."""

from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.graph.ir import ValueInfo
from kernelbay.tensors import Array

RunBody: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs the subgraph in the named attribute on inputs, by position."""

# A block's scan outputs are allocated before it runs, and a Loop may end long before the block does.
_MOST_TURNS_IN_A_BLOCK = 1024
_MOST_BYTES_IN_A_BLOCK = 2**22


class Repeater(Protocol):
    """Runs a body at `most` so many times, and gives the number of turns that it ran.

    For each input and output it gets a flat array for every turn. With `has_condition`, it ends after a turn
    whose first output is false.
    """

    def __call__(
        self,
        inputs: Sequence[Iterable[Array]],
        outputs: Sequence[Iterable[Array]],
        *,
        most: int,
        has_condition: bool,
    ) -> int: ...


class Bodies(NamedTuple):
    """The ways to run a node's subgraphs."""

    run: RunBody
    dry_run: RunBody
    """Its results have the right types and shapes, and any values."""
    repeater: Callable[[Sequence[Any]], Repeater | None]
    """For a body that has just run on these inputs. It has one only if their shapes decide its outputs'."""


class Turns:
    """Runs the body of one Loop or Scan, and keeps its state and its scan outputs.

    If a turn leaves the state with the shapes that it found, and those decide the outputs' shapes, then so
    does every later turn. From there on, the repeater runs them. With `has_condition`, the state begins with
    a Loop's condition.
    """

    def __init__(self, bodies: Bodies, state: list[Any], *, has_condition: bool) -> None:
        self.state = state
        self.count = 0
        """How many turns have run."""
        self.block_size = 1
        """The most turns that `advance` takes."""
        self._bodies = bodies
        self._has_condition = has_condition
        self._may_settle = True
        self._repeater: Repeater | None = None
        self._rows: list[list[Any]] = []
        """The scan outputs of each turn that ran singly."""
        self._blocks: list[list[Array]] = []
        """Those of each block, which come after them."""

    def advance(self, turns: int, *, before: Sequence[Array] = (), after: Sequence[Array] = ()) -> None:
        """Run so many turns, or until the condition fails.

        The body's inputs that come `before` and `after` the state have a row for each of those turns.
        """
        if self._repeater is not None:
            self._run_block(self._repeater, turns, before, after)
            return
        state = self.state
        inputs = [rows[0, ...] for rows in before] + state + [rows[0, ...] for rows in after]
        results = self._bodies.run("body", inputs)
        self.state = results[: len(state)]
        row = results[len(state) :]
        self._rows.append(row)
        self.count += 1
        if self._may_settle and _is_settled(state, results):
            self._may_settle = False
            self._repeater = self._bodies.repeater(inputs)
            if self._repeater is not None:
                row_bytes = sum([output.nbytes for output in row])
                self.block_size = min(1 + _MOST_BYTES_IN_A_BLOCK // (1 + row_bytes), _MOST_TURNS_IN_A_BLOCK)

    def _run_block(
        self, repeater: Repeater, turns: int, before: Sequence[Array], after: Sequence[Array]
    ) -> None:
        # Two copies of the state take turns at being read and being written. Before the first block, its
        # arrays may be a constant's or the caller's.
        even = self.state if self._blocks else [value.copy() for value in self.state]
        odd = [np.empty_like(value) for value in even]
        pairs = [(first.ravel(), second.ravel()) for first, second in zip(even, odd)]
        stacks = [np.empty((turns, *output.shape), output.dtype) for output in self._rows[-1]]
        inputs = [*map(_flat_rows, before), *map(cycle, pairs), *map(_flat_rows, after)]
        outputs = [*[cycle(pair[::-1]) for pair in pairs], *map(_flat_rows, stacks)]
        done = repeater(inputs, outputs, most=turns, has_condition=self._has_condition)
        self.state = odd if done % 2 else even
        self._blocks.append([stack[:done] for stack in stacks])
        self.count += done

    def stacks(self, declared: Sequence[ValueInfo]) -> list[Array]:
        """The scan outputs, after at least one turn."""
        return stacked(self._rows, declared, self._blocks)


def stacked(
    rows: list[list[Array]], declared: Sequence[ValueInfo], blocks: Sequence[list[Array]] = ()
) -> list[Array]:
    """The scan outputs, from a row of them for each turn, and then from blocks of turns like the last."""
    stacks = []
    for position, (info, turns) in enumerate(zip(declared, zip(*rows))):
        parts = []
        for turn in turns:
            if turn.shape != turns[0].shape:
                raise ShapeError(f"the output {info.name!r} changes its shape between iterations")
            parts.append(turn[np.newaxis])
        for block in blocks:
            parts.append(block[position])
        stacks.append(np.concatenate(parts))
    return stacks


def _is_settled(state: list[Any], results: list[Any]) -> bool:
    """Whether all are row-major tensors of numbers, and the results begin with a state of the same shapes."""
    for value in state + results:
        if type(value) is not np.ndarray or not value.flags.c_contiguous or value.dtype.hasobject:
            return False
    return all(old.shape == new.shape and old.dtype == new.dtype for old, new in zip(state, results))


def _flat_rows(block: Array) -> Iterable[Array]:
    """The rows, which are each in row-major order, as views with one axis."""
    return iter(block.reshape(len(block), block.size // len(block)))
