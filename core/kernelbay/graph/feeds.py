"""Checking what the caller feeds a model, and handing over results that nothing else refers to."""

from collections.abc import Iterable, Mapping, Sequence
from operator import countOf
from typing import Any

import numpy as np

from kernelbay.devices.intake import host_array
from kernelbay.devices.literals import cast_literal, is_literal
from kernelbay.errors import ArgumentError, DTypeError, ShapeError, suggestion
from kernelbay.graph.ir import Graph, ValueInfo
from kernelbay.graph.maps import ScalarMap
from kernelbay.graph.weights import LARGE
from kernelbay.tensors import Array, DType, Shape, Spec, dtype_name

_PLAIN_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_SAFE_EXPONENT = 125
"""Within this power of two, up or down, a number is a normal float32."""


def required_inputs(graph: Graph) -> tuple[ValueInfo, ...]:
    """The inputs that have no default."""
    return tuple(value for value in graph.inputs if value.name not in graph.constants)


def checked_feeds(graph: Graph, feeds: object) -> dict[str, Any]:
    """The feeds as host arrays of the declared types, in the graph's order. Defaults are not filled in."""
    if not isinstance(feeds, Mapping):
        names = _listed(required_inputs(graph))
        raise DTypeError(f"feeds go in a dict by input name ({names}); got {type(feeds).__name__}")
    values = {}
    missing = []
    feeds_used = 0
    for info in graph.inputs:
        if info.name in feeds:
            if graph.scalars_take_any_shape and info.shape == ():
                info = info._replace(shape=None)
            values[info.name] = _checked(info, feeds[info.name])
            feeds_used += 1
        elif info.name in graph.constants:
            continue
        elif info.kind == "optional":
            values[info.name] = None
        else:
            missing.append(info)
    if feeds_used != len(feeds):
        _refuse_unknown("input", feeds, graph.inputs)
    if missing:
        raise ArgumentError(
            f"no feed for {_listed(missing)}: the model takes {_listed(required_inputs(graph))}"
        )
    return values


def checked_outputs(graph: Graph, outputs: Sequence[str] | None) -> tuple[str, ...]:
    """The names asked for, or all of the graph's."""
    if outputs is None:
        return tuple(value.name for value in graph.outputs)
    if isinstance(outputs, str) or not isinstance(outputs, Iterable):
        raise ArgumentError(f"`outputs` takes a list of names, got {outputs!r}")
    names = tuple(outputs)
    _refuse_unknown("output", names, graph.outputs)
    return names


class _HandedOver:
    """The base of an array whose memory was made elsewhere, and is now the caller's alone."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__


def handed_over(value: Any) -> Any:
    """A new result of another library's, marked so that `owned` leaves it. A small one is quicker copied."""
    if type(value) is not np.ndarray or value.nbytes < LARGE or value.dtype.kind not in "biuf":
        return value
    is_foreign_memory = value.base is not None and not isinstance(value.base, np.ndarray)
    return as_own(value) if is_foreign_memory else value


def as_own(value: Array) -> Array:
    """A view of booleans or real numbers that `owned` leaves. It and its own views keep `value` alive."""
    return np.asarray(_HandedOver(value))


def owned(results: Iterable[Any], feeds: Iterable[Any] = ()) -> list[Any]:
    """The results, each copied if it is a constant, a feed, a view, or the same as an earlier one."""
    taken = set()
    for feed in feeds:
        if type(feed) is np.ndarray:
            taken.add(id(feed))
        else:
            _take_arrays_of(feed, taken)
    return [_owned(result, taken) for result in results]


def _owned(value: Any, taken: set[int]) -> Any:
    """`taken` holds the ids of the arrays that the caller has already, and gains those in `value`."""
    if isinstance(value, np.ndarray):
        if id(value) in taken:
            return value.copy()
        base: object = value.base
        flags = value.flags
        if not flags.writeable or not (flags.owndata or type(base) is _HandedOver):
            return value.copy()
        taken.add(id(value))
        return value
    if isinstance(value, list):
        if id(value) not in taken and _is_from_zip_map(value):
            taken.add(id(value))
            return value
        return [_owned(element, taken) for element in value]
    if isinstance(value, dict) or type(value) is ScalarMap:
        return {key: _owned(element, taken) for key, element in value.items()}
    return value


def _is_from_zip_map(sequence: list[Any]) -> bool:
    """Its dicts are new, and are too many to copy. Any other map holds arrays, and not Python's floats."""
    first = sequence[0] if sequence else None
    return type(first) is dict and type(next(iter(first.values()), None)) is float


def _take_arrays_of(value: Any, taken: set[int]) -> None:
    if isinstance(value, (list, dict)):
        for element in value.values() if isinstance(value, dict) else value:
            if type(element) is np.ndarray:
                taken.add(id(element))
            else:
                _take_arrays_of(element, taken)
    else:
        taken.add(id(value))


def _checked(info: ValueInfo, given: Any) -> Any:
    if info.kind == "tensor":
        return _checked_tensor(info, given)
    assert info.element
    if info.kind == "optional":
        return None if given is None else _checked(info.element, given)
    if info.kind == "map" and isinstance(given, Mapping):
        return _checked_map(info.element, given)
    if info.kind == "sequence" and isinstance(given, (list, tuple)):
        return _checked_sequence(info.element, given)
    wanted = "dict" if info.kind == "map" else "list"
    raise DTypeError(f"input {info.name!r} is a {info.kind}: pass a {wanted}, got {type(given).__name__}")


def _checked_sequence(element: ValueInfo, given: Sequence[Any]) -> list[Any]:
    """Exporters declare one shape for elements that differ, so shapes are not checked."""
    dtype = element.dtype if element.kind == "tensor" else None
    for array in given:
        if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.carray:
            of_any_shape = element._replace(shape=None)
            return [_checked(of_any_shape, each) for each in given]
    return list(given)


def _checked_map(element: ValueInfo, given: Mapping[Any, Any]) -> Mapping[Any, Any]:
    values = list(given.values())
    kind = type(values[0]) if values else None
    is_uniform = kind in (float, int, str) and countOf(map(type, values), kind) == len(values)
    if is_uniform and element.kind == "tensor" and element.dtype is not None and not element.shape:
        # A row of features can have thousands of values, and checking one costs as much as checking all.
        together = _plain_floats(values, element.dtype) if kind is float else None
        if together is None:
            together = _checked_tensor(element._replace(shape=None), values)
        return ScalarMap(list(given), together)
    return {key: _checked(element, value) for key, value in given.items()}


def _plain_floats(floats: list[float], dtype: DType) -> Array | None:
    """The floats in `dtype`, if none is near to becoming infinite or zero. Others need a thorough check."""
    if dtype not in _PLAIN_FLOATS:
        return None
    exact = np.fromiter(floats, np.float64, len(floats))
    _, exponents = np.frexp(exact)
    return None if np.count_nonzero(abs(exponents) > _SAFE_EXPONENT) else exact.astype(dtype)


def _checked_tensor(info: ValueInfo, given: Any) -> Array:
    is_as_declared = type(given) is np.ndarray and given.dtype == info.dtype and given.flags.carray
    if is_as_declared and (info.shape is None or _fits(given.shape, info.shape)):
        return given  # type: ignore[no-any-return]
    label = f"input {info.name!r}"
    if is_literal(given):
        array = np.array(given) if info.dtype is None else cast_literal(given, info.dtype, label)
    else:
        array = host_array(given, label)
    if info.dtype is not None and array.dtype != info.dtype:
        raise DTypeError(
            f"{label} is {Spec.of(array)}, but the model takes {_declared(info)}; "
            f"cast it with .astype({dtype_name(info.dtype)!r})"
        )
    if info.shape is not None and not _fits(array.shape, info.shape):
        raise ShapeError(f"{label} is {Spec.of(array)}, but the model takes {_declared(info)}")
    return array


def _fits(shape: Shape, declared: Sequence[int | str | None]) -> bool:
    if len(shape) != len(declared):
        return False
    for size, wanted in zip(shape, declared):  # noqa: SIM110 (a generator would slow every run)
        if size != wanted and type(wanted) is int:
            return False
    return True


def _declared(info: ValueInfo) -> str:
    """The declared type, written as a `Spec` is."""
    dtype = "" if info.dtype is None else dtype_name(info.dtype)
    if info.shape is None:
        return dtype
    sizes = ",".join("?" if size is None else str(size) for size in info.shape)
    return f"{dtype}[{sizes}]"


def _refuse_unknown(what: str, names: Iterable[Any], declared: Sequence[ValueInfo]) -> None:
    known = [value.name for value in declared]
    for name in names:
        if name not in known:
            raise ArgumentError(
                f"the model has no {what} {name!r}: it has {_listed(declared)}{suggestion(str(name), known)}"
            )


def _listed(values: Iterable[ValueInfo]) -> str:
    return ", ".join(repr(value.name) for value in values) or "none"
