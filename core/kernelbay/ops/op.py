"""`Op`: an operator as a caller names it."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError


class Op:
    """An operator's name with its attributes, as in ONNX. Small inputs may be given by name too.

    `opset` selects an older meaning; `outputs` asks for optional outputs.
    """

    __slots__ = ("__weakref__", "_hash", "_key", "attributes", "domain", "name", "opset", "outputs")

    def __init__(
        self,
        name: str,
        /,
        *,
        domain: str = "",
        opset: int | None = None,
        outputs: int | None = None,
        **attributes: Any,
    ) -> None:
        if not isinstance(name, str) or not isinstance(domain, str):
            raise ArgumentError(f"an operator's name and domain are strings, got {name!r} and {domain!r}")
        self.name = name
        self.domain = "" if domain == "ai.onnx" else domain
        self.opset = _count(name, "opset", opset)
        self.outputs = _count(name, "outputs", outputs)
        self.attributes = {key: _snapshot(value) for key, value in attributes.items()}
        self._key = (name, self.domain, opset, outputs, frozen(self.attributes))
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        # String hashes differ between processes, so the stored hash must not travel.
        return _rebuild, (self.name, self._keywords())

    def __repr__(self) -> str:
        keywords = "".join(f", {key}={value!r}" for key, value in self._keywords().items())
        return f"Op({self.name!r}{keywords})"

    def renaming(self, **names: str) -> "Op":
        """The same operator in the newest opset, with some attributes under new names. For upgrades."""
        attributes = {names.get(name, name): value for name, value in self.attributes.items()}
        return Op(self.name, domain=self.domain, outputs=self.outputs, **attributes)

    def _keywords(self) -> dict[str, Any]:
        options = {"domain": self.domain or None, "opset": self.opset, "outputs": self.outputs}
        return {key: value for key, value in options.items() if value is not None} | self.attributes


def _count(name: str, option: str, given: Any) -> int | None:
    """The value of `opset` or `outputs`, checked."""
    if given is None:
        return None
    is_integer = type(given) is int or isinstance(given, np.integer)  # a bool is not one here
    if not is_integer or given < 1:
        raise ArgumentError(f"{name}: `{option}` takes a positive integer, got {given!r}")
    return int(given)


def _rebuild(name: str, keywords: dict[str, Any]) -> Op:
    return Op(name, **keywords)


def _snapshot(value: Any) -> Any:
    """A copy that later changes to the caller's list or array cannot reach."""
    if isinstance(value, list | tuple | range):
        return tuple(map(_snapshot, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def frozen(value: Any) -> Hashable:
    """A key that is equal only for the same value: it tells 1 from 1.0, and 0.0 from -0.0."""
    if value is None or type(value) in (int, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray):
        content = frozen(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return value.dtype, value.shape, content
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, dict):
        return tuple((key, frozen(value[key])) for key in sorted(value))
    if isinstance(value, float | np.generic) or not isinstance(value, Hashable):
        return type(value).__name__, repr(value)
    return type(value), value
