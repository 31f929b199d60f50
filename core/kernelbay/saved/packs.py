"""Packed weights in a saved model's file, where plans for any shape find them again.

A pack is stored under a digest of all that it was made from. So it needs no name that outlasts planning, and
one that no longer fits is simply never asked for.
"""

import hashlib
import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from numpy.lib.array_utils import byte_bounds

from kernelbay.dispatch.choice import Candidate
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.kernels.kernel import Context
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.planning.packs import PackedWeights
from kernelbay.records.codec import encode_if_possible
from kernelbay.saved.arrays import ArrayWriter, Regions, memory_of
from kernelbay.saved.container import WEIGHTS, SavedFile, as_json
from kernelbay.saved.values import Decoder, Encoder, Place, Unsavable
from kernelbay.tensors import Array


def backends_behind(winner: Candidate, dispatcher: Dispatcher) -> dict[str, str]:
    """The version of the kernel's backend, and of each other one whose delegate its settings name."""
    settings = encode_if_possible(winner.record or PerfRecord(), dispatcher.registry.record_types)
    return dispatcher.records.versions_behind(winner.entry, settings)


class _PackEncoder(Encoder):
    """Adds the containers that kernels use. A class is stored by its name, and none of its code is run."""

    def other(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return {"list": self.encode(tuple(value))}
        if kind is dict:
            return {"dict": self.encode(tuple(value.items()))}
        name = f"{kind.__module__}:{kind.__qualname__}"
        if _class_named(name) is not kind:
            return super().other(value)
        if is_dataclass(kind):
            # The time that a tuning measured is no part of a record's settings.
            contents = {field.name: getattr(value, field.name) for field in fields(kind)}
            if isinstance(value, PerfRecord):
                contents["seconds"] = None
        else:
            contents = value._asdict()
        return {"record": [name, {field: self.encode(own) for field, own in contents.items()}]}


class _PackDecoder(Decoder):
    def other(self, kind: str, contents: Any) -> Any:
        if kind == "list":
            return list(self.decode(contents))
        if kind == "dict":
            return dict(self.decode(contents))
        name, encoded = contents
        record_type = _class_named(name)
        if record_type is None:
            raise Unsavable(f"{name} has not been imported")
        values = {field: self.decode(own) for field, own in encoded.items()}
        if issubclass(record_type, tuple):
            return tuple.__new__(record_type, values.values())
        record = object.__new__(record_type)
        for field, value in values.items():
            object.__setattr__(record, field, value)
        return record


def _class_named(name: str) -> type | None:
    """A named tuple or dataclass at the top of a module that has been imported. Nothing is imported here."""
    module, _, own_name = name.partition(":")
    found = getattr(sys.modules.get(module), own_name, None)
    if not isinstance(found, type):
        return None
    is_named_tuple = issubclass(found, tuple) and hasattr(found, "_fields")
    return found if is_named_tuple or is_dataclass(found) else None


class _KeyEncoder(_PackEncoder):
    """Describes what a pack is made from. A weight of the graph is known by its place, and is not read."""

    def __init__(self, graph_weights: Regions) -> None:
        super().__init__(partial(_identity, graph_weights))

    def key(self, call: Call, winner: Candidate, packing: Hashable, dispatcher: Dispatcher) -> str | None:
        """None if this pack cannot be saved."""
        backends = backends_behind(winner, dispatcher)
        # Another backend's delegate has made no promise about what it packs.
        if not winner.entry.kernel.can_be_saved or len(backends) > 1:
            return None
        constants = tuple(spec.value if spec else None for spec in call.inputs)
        try:
            described = self.encode(
                (winner.id, backends, packing, dict(call.attributes), call.output_count, constants)
            )
        except Unsavable:
            return None
        return hashlib.sha256(as_json(described)).hexdigest()


def _identity(graph_weights: Regions, array: Array) -> Place:
    """The array's place in the file, or else a digest of its memory and its first element's offset there."""
    place = graph_weights.find(array)
    if place is not None and place.section == WEIGHTS:
        return place
    digest = hashlib.sha256(memory_of(array)).hexdigest()
    return Place(digest, array.ctypes.data - byte_bounds(array)[0])


class PackWriter:
    """The packs of one level. Each is made once, for the plans of all numbers of threads."""

    def __init__(self, arrays: ArrayWriter, graph_weights: Regions) -> None:
        self.encoded: dict[str, Any] = {}
        self.made: dict[str, object] = {}
        self.keys = _KeyEncoder(graph_weights)
        self._encoder = _PackEncoder(arrays.add_weights)

    def add(self, key: str, prepared: object) -> None:
        self.made[key] = prepared
        if prepared is not None:
            with suppress(Unsavable):  # It will be packed again after loading.
                self.encoded[key] = self._encoder.encode(prepared)


class WrittenPacks(PackedWeights):
    """Writes each pack to the file as it is made."""

    def __init__(self, writer: PackWriter, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._writer = writer
        self._dispatcher = dispatcher

    def prepare(self, call: Call, winner: Candidate, context: Context, packing: Hashable) -> object:
        key = self._writer.keys.key(call, winner, packing, self._dispatcher)
        if key is None:
            return super().prepare(call, winner, context, packing)
        if key not in self._writer.made:
            self._writer.add(key, super().prepare(call, winner, context, packing))
        return self._writer.made[key]


class MappedPacks(PackedWeights):
    """Packs only what the file lacks."""

    def __init__(self, file: SavedFile, encoded: Mapping[str, Any], dispatcher: Dispatcher) -> None:
        super().__init__()
        self._encoded = encoded
        self._decoder = _PackDecoder(file)
        self._dispatcher = dispatcher
        weights = Regions()
        weights.add(file.section(WEIGHTS), Place(WEIGHTS, 0))
        self._keys = _KeyEncoder(weights)

    def prepare(self, call: Call, winner: Candidate, context: Context, packing: Hashable) -> object:
        key = self._keys.key(call, winner, packing, self._dispatcher) if self._encoded else None
        if key is not None and key in self._encoded:
            with suppress(Unsavable):
                return self._decoder.decode(self._encoded[key])
        return super().prepare(call, winner, context, packing)
