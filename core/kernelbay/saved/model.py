"""`SavedModel`: a model whose weights are mapped from a saved file, and that plans only when it has to."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelbay.devices.device import HOST
from kernelbay.devices.workspace import Workspace
from kernelbay.errors import BackendUnavailable, KernelbayError, KernelbayWarning, ModelError
from kernelbay.execution.watching import current_watcher
from kernelbay.forks import ProcessLock, delaying_forks
from kernelbay.graph.ir import About
from kernelbay.kernels.delegates import Delegates
from kernelbay.kernels.kernel import Context
from kernelbay.model import Feeds, Model, ModelState
from kernelbay.saved.builds import Build, Fit, fit_of
from kernelbay.saved.container import SavedFile
from kernelbay.saved.replays import SavedReplays
from kernelbay.saved.values import Decoder

if TYPE_CHECKING:
    from kernelbay._runtime import Runtime
    from kernelbay.quantization.report import Quantization
    from kernelbay.reports.explanation import Explanation
    from kernelbay.reports.verification import Verification


class SavedModel(Model):
    """What `Runtime.load_saved` returns.

    At first it has only the attributes that describe it, and its saved tapes. It gets the others, such as
    its graph and its planner, when one of them is first asked for.
    """

    def __init__(self, runtime: "Runtime", path: str | os.PathLike[str]) -> None:
        file = SavedFile(path)
        described = file.document("model")
        decoder = Decoder(file)
        self.about = About(**described["about"])
        self.metadata = self.about.custom_metadata_map
        self.inputs = tuple(map(decoder.declaration, described["inputs"]))
        self.outputs = tuple(map(decoder.declaration, described["outputs"]))
        self._file = file
        self._described = described
        self._loaded_on = runtime
        self._output_names = [info.name for info in self.outputs]
        # A runtime that prepares code for another level needs only the graph.
        self._build, self._obstacle = fit_of(file, runtime) if runtime.level is None else Fit(build=None)
        self._replays = None
        self._without_compiler: Model | None = None
        self._is_complete = False
        self._lock = ProcessLock()
        if self._obstacle is not None:
            self._complete()  # This raises if an operator went with a missing plugin.
            warnings.warn(
                f"{file.label} is planned afresh, so it is slower at first: {self._obstacle}. "
                "Save it again here to start at once",
                KernelbayWarning,
                stacklevel=3,
            )
        elif self._build is not None:
            self._replays = _replays_of(self._build, file, runtime)

    if not TYPE_CHECKING:  # A type checker would take it to mean that any attribute exists.

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("__") and "_lock" in vars(self):
                self._complete()
            return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the same file. Once its name is gone, the pickle carries the weights."""
        self._file.require_unchanged()
        if self._file.is_at_its_path:
            return _mapped_again, (self._loaded_on, self._file.path, self._file.header)
        return Model._from_state, (self.__getstate__(),)

    def __getstate__(self) -> ModelState:
        # Otherwise saving again would give damaged weights a new checksum that fits them.
        self._file.check_weights()
        return super().__getstate__()

    def run(
        self,
        feeds: Feeds,
        outputs: Sequence[str] | None = None,
        *,
        should_stop: Callable[[], bool] | None = None,
    ) -> dict[str, Any]:
        self._file.require_unchanged()
        results = self._replayed(feeds, outputs) if should_stop is None else None
        if results is None:
            results = self._planned(feeds, outputs, should_stop)
        self._file.require_unchanged()
        return results

    def verify(self, feeds: Feeds | None = None, tolerance: float | None = None) -> "Verification":
        # The reference reads the graph's weights from the same file, so it could not tell that they changed.
        self._file.check_weights()
        return super().verify(feeds, tolerance)

    def tune(
        self,
        feeds: Feeds | None = None,
        *,
        budget: float | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> "Explanation":
        self._replays = None
        return super().tune(feeds, budget=budget, progress=progress)

    def _replayed(self, feeds: Feeds, outputs: Sequence[str] | None) -> dict[str, Any] | None:
        """The results of a saved tape. None if there is no such tape, or if one of its steps failed.

        A tape has no words for its errors. The planned run that follows fails too, and has them.
        """
        replays = self._replays
        if replays is None or not isinstance(feeds, Mapping) or current_watcher.get() is not None:
            return None
        if (self.runtime if self._is_complete else self._loaded_on).tunes:
            return None
        if outputs is None:
            outputs = self._output_names
        elif not isinstance(outputs, list | tuple) or sorted(outputs, key=str) != sorted(self._output_names):
            return None
        replay = replays.find(feeds)
        return None if replay is None else replay.run(feeds, outputs)

    def _planned(
        self, feeds: Feeds, outputs: Sequence[str] | None, should_stop: Callable[[], bool] | None
    ) -> dict[str, Any]:
        try:
            return super().run(feeds, outputs, should_stop=should_stop)
        except BackendUnavailable as error:
            # A backend that cannot compile is not withdrawn, since the file's own code still needs it.
            if self._build is None or self._build.store is None:
                raise
            if self._without_compiler is None:
                self._without_compiler = self._on_the_reference()
                message = f"{self._file.label} runs on the reference where it lacks code, slowly: {error}"
                warnings.warn(message, KernelbayWarning, stacklevel=3)
        return self._without_compiler.run(feeds, outputs, should_stop=should_stop)

    def _on_the_reference(self) -> Model:
        from kernelbay.plugins.backend import REFERENCE

        runtime = self.runtime.replace(backends=[REFERENCE], device=HOST.name)
        return Model._from_state(super().__getstate__()._replace(runtime=runtime, pins=None))

    def _complete(self) -> None:
        """Set up all that an ordinary model has."""
        with self._lock.held():
            if self._is_complete:
                return
            with delaying_forks():
                from kernelbay.graph.groups import with_only_compilers
                from kernelbay.graph.operators import check_operators
                from kernelbay.planning.rule_set import RuleSet
                from kernelbay.saved.graphs import decoded_graph
                from kernelbay.saved.packs import MappedPacks

            file = self._file
            file.require_unchanged()
            runtime = self._own_runtime()
            graph = replace(decoded_graph(file.document("graph"), Decoder(file)), source_files=(file,))
            graph = with_only_compilers(graph, runtime.registry.compilers)
            check_operators(graph, runtime.registry.catalog)
            # A rule or a pinned kernel may have gone with a plugin, or with an earlier release.
            rules = RuleSet(runtime.registry.rewrites, runtime.weights, disabled=()).names
            state = ModelState(
                runtime=runtime,
                graph=graph,
                about=self.about,
                disable=[name for name in self._described["disable"] if name in rules],
                pins=_installed_pins(self._described, runtime),
                quantization=_quantization_of(self._described["quantization"]),
            )
            packs = file.document("packs")[self._build.number] if self._build else {}
            self._set_up(state, MappedPacks(file, packs, runtime.dispatcher))
            self._takes_shortcuts = True  # `run` looks at the file itself.
            self._is_complete = True

    def _own_runtime(self) -> "Runtime":
        """A runtime like the one that loaded the model, with the file's options and its tuning."""
        build = self._build
        options = {"precision": self._described["precision"], "weights": self._described["weights"]}
        order = build.described["backend_order"] if build is not None and self._obstacle is None else None
        if order is not None and self._loaded_on.backend_order is None:
            # The runtime's own list of backends would import numba, to see whether it works.
            ready = {own.name for own in self._loaded_on.registry.backends if own.status == "ready"}
            options["backends"] = [name for name in order if name in ready]
        runtime = self._loaded_on.replace(**options)
        level = self._loaded_on.level if build is None else build.other_level
        if level is not None:
            runtime = runtime.at_level(level)
        has_tunings = build is not None and build.described["is_tuned"]
        if has_tunings and (tunings := self._file.section("tunings").tobytes()):
            with delaying_forks():
                from kernelbay.records.exchange import from_document

            runtime.dispatcher.records.adopt(from_document(tunings))
        return runtime


def _replays_of(build: Build, file: SavedFile, runtime: "Runtime") -> SavedReplays | None:
    """The tapes for the fewest threads that are at least the runtime's, or else those for the most."""
    if build.store is None:
        return None
    counts = sorted(map(int, build.described["tapes"]))
    count = next((count for count in counts if count >= runtime.threads), counts[-1])
    context = Context(
        threads=runtime.threads,
        device=HOST,
        workspace=Workspace(HOST),
        delegates=Delegates(()),
        cache_dir=runtime.cache_dir,
        emit=runtime.run,
        level=build.other_level,
    )
    return SavedReplays(build.described["tapes"][str(count)], file, build.store, context)


def _quantization_of(report: Mapping[str, Any] | None) -> "Quantization | None":
    if report is None:
        return None
    with delaying_forks():
        from kernelbay.quantization.report import Quantization

    return Quantization.from_json(report)


def _installed_pins(described: Mapping[str, Any], runtime: "Runtime") -> dict[str, str]:
    from kernelbay.planning.pins import OtherReleasesPins

    installed: dict[str, str] = OtherReleasesPins() if described.get("pins_from_other_release") else {}
    for name, kernel in described["pins"].items():
        with suppress(KernelbayError):
            installed[name] = runtime.registry.entry(kernel).id
    return installed


def _mapped_again(runtime: "Runtime", path: str, header: bytes) -> SavedModel:
    model = SavedModel(runtime, path)
    if model._file.header != header:
        raise ModelError(f"{path!r} has been replaced since this model was pickled: load it again")
    return model
