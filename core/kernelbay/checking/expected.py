"""One output as the reference gives it, and how a kernel's result compares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelbay.checking.tolerances import PRECISIONS, tolerance
from kernelbay.ops.call import Call
from kernelbay.tensors import INTEGERS, Array, DType, Spec, dtype_name


class Comparison(NamedTuple):
    """How a kernel's result compares with the reference's."""

    error: float | None = 0.0
    """The largest difference from the reference, relative to the element's scale."""
    fault: str | None = None
    """What is wrong, or None if the result is right."""


class Expected:
    """What one output of `dtype` must be.

    `exact` is the reference's result, perhaps in a wider type. Each of `slopes` says how far each of its
    elements moves per unit of relative change in the `inputs`.
    """

    def __init__(
        self,
        call: Call,
        dtype: DType,
        exact: Array,
        slopes: Sequence[Array],
        inputs: Sequence[Array | None],
    ) -> None:
        family = call.definition.family
        name = dtype_name(dtype)
        self._random = family == "random"
        self._exact = exact
        self._scale: Array | float | None = None
        """What each element's error is relative to, or None where the result must be exact."""
        floats = [x for x in inputs if x is not None and dtype_name(x.dtype) in PRECISIONS]
        with np.errstate(all="ignore"):
            self.rounded = exact.astype(dtype)
            if family in ("exact", "random"):
                return
            if name in PRECISIONS:
                self._exact = exact.astype(np.float64, copy=False)
                self._tolerance = tolerance(call, dtype)
                least = PRECISIONS[name].negligible / self._tolerance
                self._scale = _scale(family, self._exact, slopes, floats, least)
            elif dtype.kind == "c":
                self._tolerance = tolerance(call, exact.real.dtype)
                self._scale = _scale(family, exact, [], [], least=PRECISIONS["float32"].negligible)
            elif name in INTEGERS and floats:  # a value next to a half may round either way
                self._exact = exact.astype(np.float64)
                self._tolerance = 1.0
                self._scale = 1.0

    def poison(self) -> Array:
        """Values to start the output with, none of which is the answer."""
        right = self.rounded
        if dtype_name(right.dtype) in PRECISIONS:
            return np.where(_is_nan(right), 1, np.nan).astype(right.dtype)
        if right.dtype.hasobject:
            return np.empty_like(right)
        if right.dtype.kind == "b":
            return np.asarray(~right)
        # Every other bit is flipped, so that no byte is as it should be.
        return (right.ravel().view(np.uint8) ^ 0x55).view(right.dtype).reshape(right.shape)

    def compare(self, result: Array) -> Comparison:
        right = self.rounded
        if result.shape != right.shape or result.dtype != right.dtype:
            return Comparison(None, f"is {Spec.of(result)} in place of {Spec.of(right)}")
        with np.errstate(all="ignore"):
            if self._random:
                unwritten = bool(np.any(_is_nan(result) & ~_is_nan(right)))
                return Comparison(None, "has NaN where a random value belongs" if unwritten else None)
            if self._scale is None:
                errors = np.asarray(~_equal(result, right), np.float64)
                allowed = 0.0
            else:
                errors = self._errors(result)
                allowed = self._tolerance
        error = float(errors.max(initial=0))
        if error <= allowed:
            return Comparison(error)
        where = np.unravel_index(errors.argmax(), errors.shape)
        fault = (
            f"has {result[where]!s} at {list(map(int, where))} in place of {right[where]!s} "
            f"({np.count_nonzero(errors > allowed)} of {errors.size} elements are wrong"
        )
        if self._scale is None or error == np.inf:
            return Comparison(None, f"{fault})")
        return Comparison(error, f"{fault}: error {error:.1e}, allowed {allowed:.1e})")

    def _errors(self, result: Array) -> Array:
        errors = np.asarray(abs(result.astype(self._exact.dtype) - self._exact) / self._scale)
        unusual = ~np.isfinite(errors)
        if unusual.any():  # NaN and infinity must be where the reference has them, and nowhere else
            errors[unusual] = np.where(_equal(result[unusual], self.rounded[unusual]), 0, np.inf)
        return errors


def _equal(first: Array, second: Array) -> Array:
    """Whether each pair of elements is equal, or both are NaN."""
    return np.asarray((first == second) | (_is_nan(first) & _is_nan(second)))


def _is_nan(values: Array) -> Array:
    """As `np.isnan`, but for any dtype, text included."""
    return np.asarray(values != values)


def _scale(
    family: str, exact: Array, slopes: Sequence[Array], inputs: Sequence[Array], least: float
) -> Array:
    """What each element's error is relative to: its size, its slope, or what is typical of the tensor."""
    scale = np.where(np.isfinite(exact), abs(exact), 0)
    for slope in slopes:
        scale = np.maximum(scale, slope)
    if family == "elementwise":  # values may span many decades, and the largest must not excuse the rest
        typical = _median_size(scale)
    else:
        typical = float(np.sqrt(np.mean(np.square(scale)))) if scale.size else 0.0
    if family != "reduction":  # the tail of an activation is right to within the rounding of its argument
        typical = max([typical, *(min(_median_size(given), 1.0) for given in inputs)])
    return np.asarray(np.maximum(scale, max(typical, least)))


def _median_size(values: Array) -> float:
    """The median magnitude of about a thousand of the values, leaving out zeros and those not finite."""
    step = values.size // 1024 | 1  # an odd step does not keep to one column of a matrix of even width
    sizes = abs(values.flat[::step].astype(np.float64))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    return float(sizes[sizes.size // 2]) if sizes.size else 0.0
