"""`Model`: an ONNX model, loaded on a runtime."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from kernelbay.bounded import remember
from kernelbay.graph.feeds import checked_feeds, checked_outputs, owned, required_inputs
from kernelbay.graph.ir import Graph
from kernelbay.graph.samples import sample_feeds
from kernelbay.loading.loader import About, load_model
from kernelbay.planning.pins import checked_pins, pins_of, write_pins
from kernelbay.planning.planner import Planner
from kernelbay.planning.program import Program
from kernelbay.records.signature import bucket

if TYPE_CHECKING:  # the reports import rich, which a plain run should not wait for
    from kernelbay._runtime import Runtime
    from kernelbay.reports.explanation import Explanation, Fallback
    from kernelbay.reports.profile import Profile
    from kernelbay.reports.verification import Verification

Feeds: TypeAlias = Mapping[str, Any]
_State: TypeAlias = "tuple[Runtime, Graph, About, Collection[str], Any]"


class Model:
    """What `Runtime.load` returns. Several threads may run it at once.

    The methods that report on it run it, on `feeds` or else on `sample_feeds()`.
    """

    def __init__(
        self,
        runtime: "Runtime",
        source: Any,
        disable: Collection[str] = (),
        pins: Any = None,
        initializers: Any = None,
    ) -> None:
        self.__setstate__(
            (runtime, *load_model(source, runtime.registry.catalog, initializers), disable, pins)
        )

    def __getstate__(self) -> _State:
        """A pickled model carries its weights, so a worker needs no file. Plans are made again there."""
        return self.runtime, self.graph, self.about, self._planner.disabled, self._planner.pins

    def __setstate__(self, state: _State) -> None:
        runtime, self.graph, self.about, disable, pins = state
        self.runtime = runtime
        self.inputs = required_inputs(self.graph)
        self.outputs = self.graph.outputs
        self.metadata = self.about.custom_metadata_map
        self._planner = Planner(runtime, disable, checked_pins(pins, self.graph, runtime.registry))
        self.rules = self._planner.rule_names
        """The names that `disable` takes, in the order in which the rules run."""
        self._program = Program(self._planner, self.graph)
        self._tuned_buckets: dict[Any, bool] = {}

    def run(self, feeds: Feeds, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """The outputs by name: all of them in the graph's order, or those asked for."""
        values, names = checked_feeds(self.graph, feeds), checked_outputs(self.graph, outputs)
        self.graph.require_files_unchanged()
        if self.runtime.tunes:
            self._tune_once(values, names)
        results = self._program.run(values, names)
        self.graph.require_files_unchanged()
        return dict(zip(results, owned(results.values(), values.values())))

    def sample_feeds(
        self, shapes: Mapping[str, int | Sequence[int]] | None = None, given: Feeds | None = None
    ) -> dict[str, Any]:
        """Made-up inputs. `shapes` gives an input's shape by its name, or a dynamic size by its label.

        The feeds in `given` are kept, and the others get sizes that match theirs.
        """
        return sample_feeds(self.graph, shapes or {}, given or {})

    def explain(self, feeds: Feeds | None = None) -> "Explanation":
        """The plan's steps, each with its nodes and its choice of kernel."""
        from kernelbay.reports.explanation import Explanation

        return Explanation.of(self._runner(feeds))

    @property
    def fallbacks(self) -> "list[Fallback]":
        """The nodes that have run on the reference so far; before any run, those that sample feeds reach."""
        from kernelbay.reports.explanation import fallbacks_among

        if not self._planner.has_planned:
            self._runner(None)()
        return fallbacks_among(list(self._planner.on_reference.values()))

    def profile(self, feeds: Feeds | None = None, repeats: int = 10) -> "Profile":
        """The median time of each step."""
        from kernelbay.reports.profile import Profile

        return Profile.of(self._runner(feeds), repeats)

    def verify(self, feeds: Feeds | None = None, tolerance: float | None = None) -> "Verification":
        """Compare each step with the reference. `tolerance` is a share of a tensor's largest value."""
        from kernelbay.reports.verification import Verification

        values = self._values(feeds)
        return Verification.of(
            self.runtime.host_runner, self.graph, values, partial(self._program.run, values), tolerance
        )

    def tune(
        self,
        feeds: Feeds | None = None,
        *,
        budget: float | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> "Explanation":
        """Tune each kind of step, and time fused nodes against their parts. See `Runtime.tune`."""
        from kernelbay.tuning.models import ModelTuning

        records = self.runtime.dispatcher.records
        ModelTuning(self.runtime.tuner, records, budget, progress, afresh=True).run(self._runner(feeds))
        return self.explain(feeds)

    def save_pins(self, path: str | os.PathLike[str], feeds: Feeds | None = None) -> None:
        """Write the plan's kernel ids to a file, for `runtime.load(..., pins=path)`."""
        write_pins(path, pins_of(self.explain(feeds).steps))

    def _values(self, feeds: Feeds | None) -> dict[str, Any]:
        self.graph.require_files_unchanged()
        return checked_feeds(self.graph, self.sample_feeds() if feeds is None else feeds)

    def _runner(self, feeds: Feeds | None) -> Callable[[], dict[str, Any]]:
        return partial(self._program.run, self._values(feeds))

    def _tune_once(self, values: Feeds, names: Sequence[str]) -> None:
        key = names, *(tuple(map(bucket, getattr(value, "shape", ()))) for value in values.values())
        if key not in self._tuned_buckets:
            from kernelbay.tuning.models import ModelTuning

            tuning = ModelTuning(
                self.runtime.tuner, self.runtime.dispatcher.records, None, None, afresh=False
            )
            tuning.run(partial(self._program.run, values, names))
            remember(self._tuned_buckets, key, True, 1024)
