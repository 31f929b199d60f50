"""Saving a model: it is planned and run afresh, while all that its plans are made of goes into the file."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelbay.devices.device import HOST
from kernelbay.errors import ArgumentError, DTypeError
from kernelbay.execution.watching import watched_by
from kernelbay.files import replacing
from kernelbay.graph.order import all_nodes
from kernelbay.kernels.code_store import CodeStore
from kernelbay.model import Feeds, Model, ModelState
from kernelbay.ops.definition import qualified
from kernelbay.planning.pins import OtherReleasesPins
from kernelbay.planning.steps import PlannedStep
from kernelbay.plugins.backend import REFERENCE
from kernelbay.records.exchange import to_document
from kernelbay.records.results import TuningResult
from kernelbay.records.signature import KERNELS
from kernelbay.saved.arrays import ArrayWriter, Regions
from kernelbay.saved.container import FileWriter, as_json
from kernelbay.saved.graphs import encoded_graph
from kernelbay.saved.packs import PackWriter, WrittenPacks, backends_behind
from kernelbay.saved.streams import Convention, conventions_of, is_for_a_stream, run_as_given, run_like
from kernelbay.saved.tapes import encoded_plan, is_one_tape
from kernelbay.saved.values import TABLES, Encoder

if TYPE_CHECKING:
    from kernelbay._runtime import Runtime

OTHER_THREAD_COUNTS = (1, 8, 32)
"""Plans are saved for these as well, since a plan divides its work for a number of threads."""


class _Runs(NamedTuple):
    """What a model is to be saved for."""

    plain: Sequence[Feeds]
    """The feeds for `Model.run`, checked."""
    streamed: Sequence[tuple[Convention, Sequence[Feeds]]]
    """Each kind of stream, with the feeds that were meant for it."""


class _Rehearsal(Model):
    """The model on a new runtime, so that it asks for every pack and every routine that it needs."""

    def __init__(self, state: ModelState, packs: PackWriter) -> None:
        self._set_up(state, WrittenPacks(packs, state.runtime.dispatcher))
        self.backends_used: dict[str, str] = {}
        """The version of each."""
        self.operators_used: set[str] = set()

    def rehearse(self, values: Feeds) -> None:
        with watched_by(self._note):
            self._runner.run(values)

    def rehearse_streams(self, runs: _Runs) -> None:
        with watched_by(self._note):
            for convention, feed_sets in runs.streamed:
                stream = self.stream(convention)
                for feeds in feed_sets:
                    run_as_given(stream, feeds, self.graph)
                # The second of two prompts may have passed for the next part of the first.
                for feeds in (*feed_sets[1:], *runs.plain):
                    run_like(stream, feeds, self.graph)

    def tape(self, values: Feeds, arrays: ArrayWriter, routines: Mapping[int, str]) -> dict[str, Any] | None:
        """The plan that has just run on these values, if one tape holds the whole model."""
        route = self._runner.route(values, None)
        if not route.graph.nodes or not all(_is_numbers(value) for value in values.values()):
            return None
        ready = route.stage_at(0).plan_for(values)
        if ready is None or ready.template.end < len(route.graph.nodes):
            return None
        if not is_one_tape(ready, route.outputs, self.runtime.registry, routines):
            return None
        return encoded_plan(ready, values, arrays, routines)

    def _note(self, step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
        self.backends_used |= backends_behind(step.choice.chosen, self.runtime.dispatcher)
        self.operators_used.add(step.choice.call.definition.qualified_name)
        run()


class _Store(NamedTuple):
    backend: str
    module: CodeStore


class _Saver:
    """Writes one file."""

    def __init__(self, state: ModelState, runs: _Runs, file: FileWriter) -> None:
        self._state = state
        self._runs = runs
        self._file = file
        self._arrays = ArrayWriter(file)
        self._store = _code_store(state.runtime)
        self._tunings = state.runtime.dispatcher.records.results()
        self._operators = {qualified(node.op.domain, node.op.name) for node in all_nodes(state.graph)}
        self._code = bytearray()
        self._packs: list[dict[str, Any]] = []

    def save(self, model: Model, levels: Sequence[str] | None) -> None:
        attributes = Encoder(self._arrays.add_table)
        constants = Encoder(self._arrays.add_weights)
        graph = encoded_graph(self._state.graph, constants=constants, attributes=attributes)
        graph_weights = self._arrays.regions
        own_level = self._store.module.levels()[0] if self._store else None
        wanted: Sequence[str | None] = [own_level] if levels is None else levels
        builds = [self._build(level, graph_weights, is_own=level == own_level) for level in wanted]
        plans = {
            "system": sys.platform,
            "device": self._state.runtime.device,
            "store": self._store and _described_store(self._store),
            "builds": builds,
        }
        tunings = [own for own in self._tunings if own.topic != KERNELS or own.operator in self._operators]
        self._file.finish(
            {
                "model": as_json(_described_model(model, self._state, attributes)),
                "graph": as_json(graph),
                "tunings": to_document(tunings).encode() if tunings else b"",
                TABLES: bytes(self._arrays.tables),
                "code": bytes(self._code),
                "packs": as_json(self._packs),
                "plans": as_json(plans),
            }
        )

    def _build(self, level: str | None, graph_weights: Regions, *, is_own: bool) -> dict[str, Any]:
        """Plan the model for one level, and write its packs, its tapes and its code."""
        self._arrays.regions = graph_weights.copy()  # This lets go of the last level's packs.
        packs = PackWriter(self._arrays, graph_weights)
        backends: dict[str, str] = {}
        routines: dict[str, list[int]] = {}
        tapes = {}
        runtime = self._state.runtime
        is_native = self._store is not None and runtime.device == HOST.name
        for threads in sorted({runtime.threads, *(OTHER_THREAD_COUNTS if is_native else ())}):
            planning = _new_runtime(runtime, threads, None if is_own else level, self._tunings)
            rehearsal = _Rehearsal(self._state._replace(runtime=planning), packs)
            tapes[threads] = self._rehearse(rehearsal, routines)
            backends |= rehearsal.backends_used
            self._operators |= rehearsal.operators_used
        self._packs.append(packs.encoded)
        for backend in runtime.registry.backends:
            if any(definition.qualified_name in self._operators for definition in backend.offer.ops):
                backends[backend.name] = runtime.dispatcher.records.versions[backend.name]
        backends.pop(REFERENCE, None)
        return {
            "level": level,
            "is_tuned": is_own,
            "backends": backends,
            "backend_order": runtime.backend_order,
            "routines": routines,
            "tapes": tapes,
        }

    def _rehearse(self, rehearsal: _Rehearsal, routines: dict[str, list[int]]) -> list[dict[str, Any]]:
        """Run every set of feeds, and give their tapes. `routines` gains the offset and size of new code."""
        context = rehearsal.runtime.dispatcher.context(HOST.name)
        tapes = []
        with self._store.module.recording(context) if self._store else nullcontext({}) as symbols:
            for values in self._runs.plain:
                rehearsal.rehearse(values)
                tape = rehearsal.tape(values, self._arrays, symbols)
                if tape is not None and tape not in tapes:
                    tapes.append(tape)
            rehearsal.rehearse_streams(self._runs)
        for symbol in symbols.values():
            if self._store and symbol not in routines:
                code = self._store.module.code_of(symbol, context)
                routines[symbol] = [len(self._code), len(code)]
                self._code += code
        return tapes


def save(
    model: Model,
    path: str | os.PathLike[str],
    feeds: Feeds | Iterable[Feeds] | None,
    levels: Sequence[str] | None,
) -> None:
    """See `Model.save`."""
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"a model is saved to a path, got {type(path).__name__}")
    if os.fsdecode(path).lower().endswith(".onnx"):  # It may well be the model's own file.
        raise ArgumentError(
            f"`save` does not write ONNX, got {os.fsdecode(path)!r}: give a name that ends in .kbay"
        )
    state = model.__getstate__()
    runs = _runs_of(model, feeds)
    levels = _checked_levels(levels, state.runtime)
    with replacing(path) as file:
        _Saver(state, runs, FileWriter(file)).save(model, levels)
        state.graph.require_files_unchanged()


def _runs_of(model: Model, feeds: Feeds | Iterable[Feeds] | None) -> _Runs:
    if feeds is None:
        feeds = model.sample_feeds()
    is_several = isinstance(feeds, Iterable) and not isinstance(feeds, Mapping | str | np.ndarray)
    given: list[Any] = list(feeds) if is_several else [feeds]
    if not given:
        raise ArgumentError(
            "`feeds` is empty: it takes one set of feeds, a list of them, or None for samples"
        )
    streamed = []
    for convention in conventions_of(model, used=[own.states for own in model._stateful.values()]):
        streamed.append((convention, [own for own in given if is_for_a_stream(own, model.graph, convention)]))
    plain: list[Feeds] = []
    for one_set in given:
        if any(one_set is own for _, feed_sets in streamed for own in feed_sets):
            continue
        values = model._values(one_set)
        plain.append(values)
        # A tape takes row-major inputs, and a loaded model copies others for it.
        if copies := {name: own.copy() for name, own in values.items() if _is_strided(own)}:
            plain.append(values | copies)
    return _Runs(plain, streamed)


def _is_numbers(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind not in "OSU"


def _is_strided(value: object) -> bool:
    return type(value) is np.ndarray and not value.flags.c_contiguous


def _checked_levels(levels: Sequence[str] | None, runtime: "Runtime") -> list[str] | None:
    if levels is None:
        return None if runtime.level is None else [runtime.level]
    if not isinstance(levels, list | tuple) or not levels:
        raise ArgumentError(f"`levels` takes a list of names, as in ['x86-64-v3'], got {levels!r}")
    for level in levels:
        runtime.at_level(level)  # It raises for a name that no backend knows.
    return list(dict.fromkeys(levels))


def _code_store(runtime: "Runtime") -> _Store | None:
    for backend, delegate in runtime.registry.delegates:
        if delegate.name == "code store":
            return _Store(backend, delegate.factory(runtime.dispatcher.context(HOST.name)))
    return None


def _new_runtime(
    runtime: "Runtime", threads: int, level: str | None, tunings: list[TuningResult]
) -> "Runtime":
    """`level` is None for this machine's own, which is the only one that the tunings hold for."""
    new = runtime.replace(threads=threads, tune=False)
    if level is not None:
        return new.at_level(level)
    new.dispatcher.records.adopt(tunings)
    return new


def _described_store(store: _Store) -> dict[str, str]:
    return {
        "backend": store.backend,
        "module": store.module.__name__,
        "fingerprint": store.module.fingerprint(),
    }


def _described_model(model: Model, state: ModelState, encoder: Encoder) -> dict[str, Any]:
    assert isinstance(state.pins, Mapping)
    return {
        "about": state.about._asdict(),
        "inputs": [encoder.declaration(info) for info in model.inputs],
        "outputs": [encoder.declaration(info) for info in model.outputs],
        "precision": state.runtime.precision,
        "weights": state.runtime.weights,
        "disable": sorted(state.disable),
        "pins": dict(state.pins),
        **({"pins_from_other_release": True} if isinstance(state.pins, OtherReleasesPins) else {}),
        "quantization": None if state.quantization is None else state.quantization.as_json(),
    }
