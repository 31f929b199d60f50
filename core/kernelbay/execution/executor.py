"""The executor: it gives a plan memory and runs it on the host."""

from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import repeat

from numpy import empty

from kernelbay.devices.device import CACHE_LINE
from kernelbay.errors import KernelbayError, out_of_memory
from kernelbay.execution.arenas import Arenas
from kernelbay.execution.binding import BoundCall
from kernelbay.execution.recycling import MANY_RESULTS
from kernelbay.execution.segments import Buffers, Operands, Segment, host_segments
from kernelbay.execution.stopping import stop_if_asked
from kernelbay.execution.watching import Watcher
from kernelbay.forks import cached_property
from kernelbay.kernels.kernel import Context
from kernelbay.planning.plan import Plan
from kernelbay.planning.steps import PlannedStep
from kernelbay.tensors import Array, round_up


class Executor:
    """Runs one plan. Each run leases its own arena, so threads share an executor.

    Its methods take the stage's inputs dense, with their axes in the order that they have in memory.
    """

    def __init__(self, plan: Plan, calls: Sequence[BoundCall], context: Context, arenas: Arenas) -> None:
        self.plan = plan
        self.calls = calls
        self.context = context
        self.arenas = arenas
        self._workspace_size = 0
        self._segments = self._make_segments()
        # The arena begins with the workspace, and the slots follow it.
        slots_at = round_up(self._workspace_size, CACHE_LINE)
        self._slot_offsets = tuple([slots_at + offset for offset in plan.slot_offsets])
        self.arena_size = slots_at + plan.slots_size
        self._fresh = [(spec.shape, spec.dtype) for spec in plan.fresh]
        self._computed_results = list(plan.computed_results.items())
        self._constant_results = dict(plan.constant_results)

    def run(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """The stage's results by name."""
        return self._run_segments(inputs, self._segments)

    def run_stoppable(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """As `run`, but call by call, so that the run's `should_stop` is asked between them."""
        return self._run_segments(inputs, self._stoppable_segments)

    def run_watched(
        self, inputs: Sequence[Array], steps: Sequence[PlannedStep], watcher: Watcher
    ) -> dict[str, Array]:
        """As `run`, but `watcher` runs each call. `steps` describes the calls to it."""
        return self._run_segments(inputs, [FunctionSegment(partial(self._watch_all, steps, watcher))])

    def run_each(
        self, operands: Sequence[Iterable[Array]], extras: Sequence[Iterable[Array]]
    ) -> Generator[Buffers, None, None]:
        """Run again and again in one arena, and yield each run's buffers. It is for plans on the host only.

        For each input and then each of the plan's fresh results, `operands` has the memory to use in each
        run. The `extras` are not touched: they only follow the plan's own buffers.
        """
        run = self._segments[0].run if len(self._segments) == 1 else self._run_all
        try:
            arena = self.arenas.lease(self.arena_size, self._slot_offsets)
        except MemoryError as error:
            raise self._out_of_memory(error) from error
        try:
            for buffers in zip(repeat(arena.memory), *operands, *map(repeat, arena.slots), *extras):
                run(buffers)
                yield buffers
        finally:
            self.arenas.give_back(arena)

    def _run_all(self, buffers: Buffers) -> None:
        for segment in self._segments:
            segment.run(buffers)

    def _run_segments(self, inputs: Sequence[Array], segments: Sequence[Segment]) -> dict[str, Array]:
        try:
            arena = self.arenas.lease(self.arena_size, self._slot_offsets)
            buffers = [arena.memory, *inputs]
            if len(self._fresh) >= MANY_RESULTS:
                buffers += self.arenas.recycler.allocate(self._fresh)
            else:
                for shape, dtype in self._fresh:
                    buffers.append(empty(shape, dtype))
        except MemoryError as error:
            raise self._out_of_memory(error) from error
        buffers += arena.slots
        try:
            for segment in segments:
                segment.run(buffers)
        finally:
            self.arenas.give_back(arena)
        results = self._constant_results.copy()
        for name, buffer in self._computed_results:
            results[name] = buffers[buffer]
        return results

    def _make_segments(self) -> list[Segment]:
        return self._host_segments(self.calls)

    def _host_segments(self, calls: Sequence[BoundCall]) -> list[Segment]:
        """The segments of these calls, for which room is made in the workspace."""
        segments = host_segments(calls, self.context)
        for segment in segments:
            self._workspace_size = max(self._workspace_size, segment.workspace_size)
        return list(segments)

    @cached_property
    def _single_segments(self) -> list[Segment]:
        """One for each call. None needs more workspace than it does together with its neighbours."""
        return [host_segments([call], self.context)[0] for call in self.calls]

    @cached_property
    def _stoppable_segments(self) -> list[Segment]:
        return with_stops(self._single_segments)

    @cached_property
    def _operands(self) -> list[Operands]:
        return [Operands(call) for call in self.calls]

    def _watch_all(self, steps: Sequence[PlannedStep], watcher: Watcher, buffers: Buffers) -> None:
        for position, step in enumerate(steps):
            stop_if_asked()
            self._watch_on_host(position, step, watcher, buffers)

    def _watch_on_host(self, position: int, step: PlannedStep, watcher: Watcher, buffers: Buffers) -> None:
        segment = self._single_segments[position]
        operands = self._operands[position]
        outputs = operands.outputs(buffers)

        def run() -> list[Array | None]:
            segment.run(buffers)
            return outputs

        watcher(step, operands.inputs(buffers), run)

    def _out_of_memory(self, error: MemoryError) -> KernelbayError:
        """Memory is taken for all the calls at once, so the error names the one with the largest result."""
        if not self.calls:
            return out_of_memory(error, "the model")
        largest = max(self.calls, key=lambda call: sum(spec.nbytes for spec in call.group.call.outputs))
        results = ", ".join(map(str, largest.group.call.outputs))
        return largest.member.origin.blamed(MemoryError(f"its result is {results}; {error}"))


class FunctionSegment:
    """A segment that calls a function of the buffers."""

    def __init__(self, run: Callable[[Buffers], None]) -> None:
        self._run = run

    def run(self, buffers: Buffers) -> None:
        self._run(buffers)


def with_stops(segments: Sequence[Segment]) -> list[Segment]:
    """The segments, each after one that asks whether the run should stop."""
    stop = FunctionSegment(lambda buffers: stop_if_asked())
    return [part for segment in segments for part in (stop, segment)]
