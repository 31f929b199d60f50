"""`Model`: an ONNX model, loaded on a runtime.

Reading ONNX files and planning are imported where they are first needed. A saved model starts without both.
"""

import os
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from kernelbay.bounded import remember
from kernelbay.errors import KernelbayWarning
from kernelbay.execution.stopping import stopped_by
from kernelbay.execution.watching import current_watcher
from kernelbay.forks import cached_property, delaying_forks
from kernelbay.graph.feeds import checked_feeds, checked_outputs, owned, required_inputs
from kernelbay.graph.groups import (
    as_written,
    group_digests,
    with_only_compilers,
    without_groups_on_trial,
    without_optional_groups,
)
from kernelbay.graph.ir import About, Graph
from kernelbay.ops.catalog import Catalog
from kernelbay.records.signature import bucket
from kernelbay.tensors import Array

if TYPE_CHECKING:  # The reports import rich, which a plain run should not wait for.
    from kernelbay._runtime import Runtime
    from kernelbay.dispatch.dispatcher import Dispatcher
    from kernelbay.execution.device_feeds import DeviceFeeds
    from kernelbay.execution.graph_runner import GraphRunner
    from kernelbay.groups.grouping import Grouping
    from kernelbay.planning.packs import PackedWeights
    from kernelbay.quantization.report import Quantization
    from kernelbay.reports.explanation import Explanation, Fallback
    from kernelbay.reports.profile import Profile
    from kernelbay.reports.verification import Verification
    from kernelbay.streams.samples import Samples
    from kernelbay.streams.stateful import StatefulModel
    from kernelbay.streams.stream import Stream

Feeds: TypeAlias = Mapping[str, Any]
"""A model's inputs by name: arrays, or lists and dicts for its sequences and maps."""
GivenPins: TypeAlias = str | os.PathLike[str] | Mapping[str, str] | None

_MOST_DEVICE_SHORTCUTS = 32
_MOST_TUNED_BUCKETS = 1024


class ModelState(NamedTuple):
    """What a model is made from, and pickled as."""

    runtime: "Runtime"
    graph: Graph
    about: About
    disable: Collection[str]
    pins: GivenPins
    quantization: "Quantization | None" = None


class Model:
    """An ONNX model, as `Runtime.load` returns it. Several threads may run it at once.

    The methods that report on the model run it, on `feeds` or else on `sample_feeds()`.
    """

    def __init__(
        self,
        runtime: "Runtime",
        source: Any,
        disable: Collection[str] = (),
        pins: GivenPins = None,
        initializers: Mapping[str, Array] | None = None,
    ) -> None:
        with delaying_forks():
            from kernelbay.loading.loader import read_model, runnable
            from kernelbay.planning.pins import read_pins

        written, about = read_model(source, partial(_get_ready, runtime), initializers)
        pins = read_pins(pins)
        grouping = _grouping_of(runtime, written)
        graph = runnable(written, runtime.registry.catalog) if grouping is None else grouping.graph(pins)
        self.__setstate__(ModelState(runtime, graph, about, disable, pins))
        self._grouping = grouping

    def __getstate__(self) -> ModelState:
        """A pickled model carries its weights, so a worker needs no file. Plans are made again there."""
        planning = self._resources.planning
        return ModelState(
            runtime=self.runtime,
            graph=replace(self._runner.graph, scalars_take_any_shape=self.graph.scalars_take_any_shape),
            about=self.about,
            disable=planning.rules.disabled,
            pins=planning.chooser.pins.kernels,
            quantization=self.quantization,
        )

    def __setstate__(self, state: ModelState) -> None:
        self._set_up(state)

    def _set_up(self, state: ModelState, packs: "PackedWeights | None" = None) -> None:
        with delaying_forks():
            from kernelbay.execution.graph_runner import GraphRunner
            from kernelbay.execution.resources import Resources
            from kernelbay.execution.shortcuts import Shortcuts
            from kernelbay.planning.context import PlanningContext
            from kernelbay.planning.pinning import Pins
            from kernelbay.planning.pins import checked_pins

        runtime, graph, about, disable, pins, quantization = state
        graph = with_only_compilers(graph, runtime.registry.compilers)
        if graph is not state.graph:
            message = "a backend that took groups of this model's nodes is missing, so the others run them"
            warnings.warn(message, KernelbayWarning, stacklevel=2)
        planning = PlanningContext.create(
            runtime.host_runner,
            device=runtime.device,
            weights=runtime.weights,
            precision=runtime.precision,
            disabled=disable,
            pins=Pins(checked_pins(pins, graph, runtime.registry), graph),
            packs=packs,
        )
        self.runtime = runtime
        """The runtime that loaded the model."""
        self.graph = without_optional_groups(graph)
        """The model's nodes and constants, before any rewriting. It has only the required groups."""
        self.about = about
        """What the model says of itself: its producer, its version and its description."""
        self.inputs = required_inputs(graph)
        """The name, dtype and shape of each input that has no default."""
        self.outputs = graph.outputs
        """The name, dtype and shape of each output, as the model declares them."""
        self.metadata = about.custom_metadata_map
        """The model's own key-value pairs."""
        self.rules = planning.rules.names
        """The names that `disable` takes, in the order in which the rules run."""
        self.quantization = quantization
        """What `quantize` chose, if it made this model, and otherwise None."""
        self._resources = Resources(runtime.host_runner, planning)
        self._runner = GraphRunner(self._resources, graph)
        self._shortcuts = Shortcuts(self._runner, runtime.dispatcher)
        self._takes_shortcuts = not graph.source_files  # A shortcut does not ask whether those have changed.
        self._tuned_buckets: dict[Hashable, None] = {}
        self._stateful: dict[Hashable, StatefulModel] = {}

    @classmethod
    def _from_state(cls, state: ModelState) -> "Model":
        model = cls.__new__(cls)
        model.__setstate__(state)
        return model

    def run(
        self,
        feeds: Feeds,
        outputs: Sequence[str] | None = None,
        *,
        should_stop: Callable[[], bool] | None = None,
    ) -> dict[str, Any]:
        """Run the model, and give its outputs by name. They are the caller's own.

        Args:
            feeds: The inputs by name. If any is on the runtime's GPU, the outputs stay there too.
            outputs: The names of the outputs to compute; by default all of them, in the graph's order.
            should_stop: A function that is asked before each step. When it returns true, the run ends with
                `RunCancelled`. Asking costs a microsecond or two for each step.
        """
        key = None
        is_plain = should_stop is None and current_watcher.get() is None
        if is_plain:
            key = self._shortcuts.key_of(feeds, outputs)
            if shortcut := self._shortcuts.find(key):
                return shortcut.run(feeds)
        if on_device := self._device_feeds(feeds):
            return self._run_on_device(on_device, outputs, should_stop, is_plain=is_plain)
        values = checked_feeds(self.graph, feeds)
        names = checked_outputs(self.graph, outputs)
        self.graph.require_files_unchanged()
        with nullcontext() if should_stop is None else stopped_by(should_stop):
            if self.runtime.tunes:
                self._tune_once(self._runner, values, names)
            results = self._runner.run(values, names)
        self.graph.require_files_unchanged()
        if key is not None and self._takes_shortcuts:
            self._shortcuts.add(key, feeds, values, names)
        return dict(zip(results, owned(results.values(), values.values())))

    def _run_on_device(
        self,
        feeds: "DeviceFeeds",
        outputs: Sequence[str] | None,
        should_stop: Callable[[], bool] | None,
        *,
        is_plain: bool,
    ) -> dict[str, Any]:
        key = feeds.key(outputs) if is_plain and self._takes_shortcuts else None
        shortcuts = self._shortcuts.on_device
        if shortcut := shortcuts.get(key):
            return shortcut.run(feeds)
        values = checked_feeds(self.graph, feeds.on_host)
        names = checked_outputs(self.graph, outputs)
        self.graph.require_files_unchanged()
        with nullcontext() if should_stop is None else stopped_by(should_stop):
            if self.runtime.tunes:
                feeds.fill_in()
                self._tune_once(self._runner, values, names)
            results = feeds.run(self._runner, values, names)
        self.graph.require_files_unchanged()
        if key is not None and feeds.shortcut is not None:
            remember(shortcuts, key, feeds.shortcut, _MOST_DEVICE_SHORTCUTS)
        return dict(zip(results, owned(results.values(), values.values())))

    def stream(self, state: Mapping[str, str] | None = None) -> "Stream":
        """A stream, which keeps the model's state from each run to the next, such as a decoder's caches.

        Args:
            state: The input that each output of the state feeds, by the output's name. By default the state
                is found by the names that optimum and ONNX Runtime's model builder write.
        """
        with delaying_forks():
            from kernelbay.streams.state import find_state
            from kernelbay.streams.stateful import StatefulModel
            from kernelbay.streams.stream import Stream

        states = tuple(find_state(self.graph, state))
        stateful = self._stateful.get(states)
        if stateful is None:
            graph = without_groups_on_trial(self._runner.graph)
            stateful = StatefulModel(self._resources, self.graph, graph, states)
            stateful = self._stateful.setdefault(states, stateful)
        return Stream(stateful, self._tune_once if self.runtime.tunes else None)

    def sample_feeds(
        self, shapes: Mapping[str, int | Sequence[int]] | None = None, given: Feeds | None = None
    ) -> dict[str, Any]:
        """Made-up inputs. A decoder's caches are empty, unless their length or the mask's is given.

        Args:
            shapes: An input's shape by its name, or a dynamic size by its label.
            given: Feeds to keep. The others get sizes that match theirs.
        """
        return self._samples.make(shapes or {}, given or {})

    def explain(self, feeds: Feeds | None = None) -> "Explanation":
        """The plan's steps, each with its nodes and its choice of kernel."""
        from kernelbay.reports.explanation import Explanation

        explanation = Explanation.of(self._run_on(feeds))
        losses = [] if self._grouping is None else self._grouping.losses()
        return replace(explanation, notes=(*self._resources.group_notes.values(), *losses))

    @property
    def fallbacks(self) -> "list[Fallback]":
        """The nodes that have run on the reference so far; before any run, those that sample feeds reach."""
        from kernelbay.reports.explanation import fallbacks_among

        if not self._runner.has_run:
            self._runner.run(self._values(None))
        return fallbacks_among(self._resources.fallbacks.steps())

    def profile(self, feeds: Feeds | None = None, repeats: int = 10) -> "Profile":
        """The median time of each step, over `repeats` runs."""
        from kernelbay.reports.profile import Profile

        return Profile.of(self._run_on(feeds), repeats)

    def verify(self, feeds: Feeds | None = None, tolerance: float | None = None) -> "Verification":
        """Compare each step with the reference. `tolerance` is a share of a tensor's largest value."""
        from kernelbay.reports.verification import Verification

        values = self._values(feeds)
        run_model = partial(self._runner.run, values)
        return Verification.of(self._resources, self.graph, values, run_model, tolerance)

    def tune(
        self,
        feeds: Feeds | None = None,
        *,
        budget: float | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> "Explanation":
        """Tune each kind of step, and time fused nodes and groups against their parts. See `Runtime.tune`."""
        self._tune(self._runner, self._values(feeds), None, budget, progress, afresh=True)
        return self.explain(feeds)

    def quantize(
        self,
        samples: Iterable[Feeds],
        tolerance: float = 0.02,
        *,
        progress: Callable[[int, int], object] | None = None,
    ) -> "Model":
        """A new model, whose steps have the mixture of int8, "high" and float32 that is fastest here.

        Its `quantization` says what was chosen. Pins are not carried over, since they name float kernels.

        Args:
            samples: A few dozen sets of feeds, like those that the model will get. One in three is held out
                of calibration, to judge the error by.
            tolerance: The relative error that each output may have against float32, in the Euclidean norm.
            progress: A function that is told the work done and its total. By default a terminal shows a bar.
        """
        from kernelbay.progress import progress_bar
        from kernelbay.quantization.quantizer import quantize

        self.graph.require_files_unchanged()
        unpinned = self.__getstate__()._replace(pins=None)
        resources = Model._from_state(unpinned)._resources
        with nullcontext(progress) if progress else progress_bar("Quantising") as advance:
            graph, report = quantize(resources, self.graph, samples, tolerance, advance)
        self.graph.require_files_unchanged()
        return Model._from_state(unpinned._replace(graph=graph, quantization=report))

    def save(
        self,
        path: str | os.PathLike[str],
        feeds: Feeds | Iterable[Feeds] | None = None,
        *,
        levels: Sequence[str] | None = None,
    ) -> None:
        """Write the graph, its packed weights, its plans and their code to one file, for `load_saved`.

        A file of that name is replaced whole or not at all, and processes that have it open go on using it.

        Args:
            path: The file, by custom with the suffix .kbay.
            feeds: The inputs to plan for: one set, a list of them, or None for `sample_feeds()`. A set
                without the model's state is taken as a stream's.
            levels: The levels of processor to plan for, from `runtime.levels`; by default this machine's,
                or the one that the model's runtime was given by `at_level`.
        """
        self.runtime._save(self, path, feeds, levels)

    def save_pins(self, path: str | os.PathLike[str], feeds: Feeds | None = None) -> None:
        """Write the plan's kernel ids to a file, for `runtime.load(..., pins=path)`."""
        from kernelbay.execution.graph_runner import GraphRunner
        from kernelbay.planning.pins import pins_of, write_pins
        from kernelbay.reports.explanation import Explanation

        steps = self.explain(feeds).steps
        if self._grouping is not None and group_digests(self._runner.graph):
            # Under these pins, a group that has just run on its own plan is not formed at all. Its nodes
            # are then planned together with their neighbours, and may make other steps.
            graph = self._grouping.graph_with_only(pins_of(step for step in steps if step.group))
            if group_digests(graph) != group_digests(self._runner.graph):
                runner = GraphRunner(self._resources, graph)
                steps = Explanation.of(partial(runner.run, self._values(feeds))).steps
        write_pins(path, pins_of(steps))

    @cached_property
    def _grouping(self) -> "Grouping | None":
        """A model that was read from a file has its own. Any other has only its graph to form groups in."""
        return _grouping_of(self.runtime, as_written(self._runner.graph))

    @cached_property
    def _samples(self) -> "Samples":
        with delaying_forks():
            from kernelbay.streams.samples import Samples

        return Samples(self._resources.planning, self.graph)

    def _values(self, feeds: Feeds | None) -> dict[str, Any]:
        self.graph.require_files_unchanged()
        if on_device := self._device_feeds(feeds):
            on_device.fill_in()
            feeds = on_device.on_host
        return checked_feeds(self.graph, self.sample_feeds() if feeds is None else feeds)

    def _device_feeds(self, feeds: Feeds | None) -> "DeviceFeeds | None":
        if len(self.runtime.registry.devices) == 1:
            return None
        return self._find_device_feeds(feeds, self.runtime.dispatcher, self.runtime.device)

    @cached_property
    def _find_device_feeds(self) -> "Callable[[object, Dispatcher, str], DeviceFeeds | None]":
        with delaying_forks():
            from kernelbay.execution.device_feeds import DeviceFeeds

        return DeviceFeeds.among

    def _run_on(self, feeds: Feeds | None) -> Callable[[], dict[str, Any]]:
        """A function that runs the model on these feeds, which are checked only once."""
        return partial(self._runner.run, self._values(feeds))

    def _tune_once(self, runner: "GraphRunner", values: Feeds, names: Sequence[str]) -> None:
        """Tune what has no record yet, once for each bucket of the inputs' sizes."""
        buckets = tuple(tuple(map(bucket, getattr(value, "shape", ()))) for value in values.values())
        if (names, buckets) in self._tuned_buckets:
            return
        self._tune(runner, values, names, budget=None, progress=None, afresh=False)
        remember(self._tuned_buckets, (names, buckets), None, _MOST_TUNED_BUCKETS)

    def _tune(
        self,
        runner: "GraphRunner",
        values: Feeds,
        names: Sequence[str] | None,
        budget: float | None,
        progress: Callable[[int, int], object] | None,
        *,
        afresh: bool,
    ) -> None:
        with delaying_forks():
            from kernelbay.tuning.groups import tune_with_groups
            from kernelbay.tuning.models import ModelTuning

        records = self.runtime.dispatcher.records
        tuning_for = partial(ModelTuning, self.runtime.tuner, records, progress=progress, afresh=afresh)
        if self._grouping is None or runner is not self._runner:  # A stream's groups are not tuned.
            tuning_for(budget).run(partial(runner.run, values, names))
        else:
            graph = tune_with_groups(
                self._resources, self._grouping, runner, values, names, tuning_for, budget, afresh=afresh
            )
            self._regroup(graph)

    def _regroup(self, graph: Graph) -> None:
        """Run `graph` from now on, if it has other groups than the present one."""
        from kernelbay.execution.graph_runner import GraphRunner
        from kernelbay.execution.shortcuts import Shortcuts

        if group_digests(graph) != group_digests(self._runner.graph):
            graph = replace(graph, scalars_take_any_shape=self.graph.scalars_take_any_shape)
            self.graph = without_optional_groups(graph)
            self._runner = GraphRunner(self._resources, graph)
            self._shortcuts = Shortcuts(self._runner, self.runtime.dispatcher)


def _grouping_of(runtime: "Runtime", written: Graph) -> "Grouping | None":
    """What forms the graph's groups, or None if no backend takes any."""
    if not runtime.registry.compilers:
        return None
    with delaying_forks():
        from kernelbay.groups.grouping import Grouping

    return Grouping(runtime.dispatcher, written, device=runtime.device, precision=runtime.precision)


def _get_ready(runtime: "Runtime") -> Catalog:
    """Give the runtime's operators, after the imports that a first run would wait for."""
    with delaying_forks():
        import kernelbay.execution.graph_runner  # noqa: F401

    return runtime.registry.catalog
