"""`Stream`: a model with its state, as `Model.stream` returns it."""

import os
from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any, TypeVar

from kernelbay.errors import ArgumentError, StreamBusyError
from kernelbay.execution.stopping import stopped_by
from kernelbay.streams.held import NOTHING, Held
from kernelbay.streams.stateful import StatefulModel, Tune
from kernelbay.tensors import Array

T = TypeVar("T")


class Stream:
    """Runs a model step by step, and keeps the state that each run hands to the next.

    A call that fails or is interrupted leaves the stream as it was. One thread uses a stream at a time, and
    other streams of the same model may run meanwhile.
    """

    def __init__(self, model: StatefulModel, tune: Tune | None, held: Held = NOTHING) -> None:
        self._model = model
        self._tune = tune
        self._held = held
        self._users: dict[int, object] = {}
        """By process, so that a forked child is not kept out by a thread that only its parent has."""
        self.inputs = model.required_inputs
        """The name, dtype and shape of each input that has no default and is not state."""
        self.outputs = model.outputs
        """The name, dtype and shape of each output that is not state."""

    @property
    def position(self) -> int:
        """How many positions the stream has run: tokens for a decoder, and runs for a model with no cache."""
        return self._held.position

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        should_stop: Callable[[], bool] | None = None,
    ) -> dict[str, Any]:
        """Run the model on the next positions, and give its outputs by name, without the state.

        Args:
            feeds: The inputs by name, without the state. A first run may also be given the state to start
                from. Otherwise caches start empty, and any other state as zeros.
            outputs: The names of the outputs to give; by default all of them.
            should_stop: As for `Model.run`.
        """
        if should_stop is None:
            return self._alone(self._model.run, feeds, outputs, self._tune)
        with stopped_by(should_stop):
            return self._alone(self._model.run, feeds, outputs, self._tune)

    def reset(self) -> None:
        """Forget the state. The next run is a first one, and may have another batch size."""
        self._alone(lambda held: (None, NOTHING))

    def fork(self) -> "Stream":
        """A stream that goes on from the same state, with its own copy of the caches."""
        return Stream(self._model, self._tune, self._alone(lambda held: (self._model.forked(held), held)))

    def __copy__(self) -> "Stream":
        return self.fork()

    def __deepcopy__(self, memo: object) -> "Stream":
        return self.fork()

    def rewind(self, positions: int) -> None:
        """Forget the last so many positions, as though they had not been run."""
        self._alone(lambda held: (None, self._rewound(held, positions)))

    def state(self) -> dict[str, Array]:
        """A copy of the state, by the names of its inputs. Another stream's first run can start from it."""

        def copies(held: Held) -> tuple[dict[str, Array], Held]:
            states = [state for state in self._model.states if state.name in held.arrays]
            return {state.name: held.value(state).copy() for state in states}, held

        return self._alone(copies)

    def _rewound(self, held: Held, positions: int) -> Held:
        try:
            count = index(positions)
        except TypeError:
            count = -1
        if count < 0 or isinstance(positions, bool):
            raise ArgumentError(f"rewind takes a number of positions, 0 or more, got {positions!r}")
        if count > held.position:
            raise ArgumentError(f"cannot rewind {count} positions: the stream has run only {held.position}")
        if count > held.position - held.earliest:
            raise ArgumentError(
                f"cannot rewind {count} positions, only {held.position - held.earliest}: the model "
                "replaces its state and does not just append to it. Keep a fork() from before, or reset()"
            )
        return held._replace(position=held.position - count)

    def _alone(self, change: Callable[..., tuple[T, Held]], *arguments: Any) -> T:
        """Call `change(held, *arguments)`, which gives a result and the new state, with others kept out."""
        # With a lock, an interrupt could come between taking it and the `try` that frees it.
        process = os.getpid()
        claim = object()
        try:
            if self._users.setdefault(process, claim) is not claim:
                raise StreamBusyError(
                    "the stream is in use by another thread: give each its own, from stream() or fork()"
                )
            result, self._held = change(self._held, *arguments)
            return result
        finally:
            if self._users.get(process) is claim:
                del self._users[process]
