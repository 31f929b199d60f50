"""Putting a caller's arrays in the place of a model's own weights."""

from collections.abc import Mapping

from kernelbay.devices.intake import host_array
from kernelbay.errors import ArgumentError, DTypeError, ShapeError, suggestion
from kernelbay.tensors import Array, Spec


class Replacements:
    """The caller's arrays, for the importer to ask about each constant that it meets, in subgraphs too."""

    def __init__(self, initializers: Mapping[str, Array] | None = None) -> None:
        if not isinstance(initializers, Mapping | None):
            raise ArgumentError(
                f"`initializers` takes a dict of arrays by name, got {type(initializers).__name__}"
            )
        self._initializers = initializers or {}
        self._names_met: set[str] = set()

    def array_for(self, name: str, original: Spec) -> Array | None:
        """A copy of the array that replaces the constant `name`, or None. It must be of the same type."""
        self._names_met.add(name)
        if name not in self._initializers:
            return None
        array = host_array(self._initializers[name], f"initializer {name!r}")
        if (array.shape, array.dtype) != (original.shape, original.dtype):
            kind = DTypeError if array.shape == original.shape else ShapeError
            raise kind(f"initializer {name!r} is {Spec.of(array)}, but the model's is {original}")
        array = array.copy()
        array.flags.writeable = False
        return array

    def check_all_met(self) -> None:
        """Raise if the model that was imported has no constant for one of the names."""
        for name in self._initializers:
            if name not in self._names_met:
                hint = suggestion(str(name), self._names_met)
                raise ArgumentError(f"the model has no initializer {name!r}{hint}")
