"""Preparing numeric features: scaling, normalising, and looking up categories."""

from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import Lookup, ceil_div, round_up
from kernelbay_numba.steps.scores import FEATURE_DTYPES
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words

NAN_KEY = 0x7FF8_0000_0000_0000
"""The one key of all NaNs. That of any other float is its bits as a float64, with -0 taken for 0."""
_LONG_ROW = 256


class ScaleArguments(NamedTuple):
    x: Elements
    y: Elements
    offsets: Elements
    scales: Elements
    period: Word
    """The length of the two tables."""
    size: Word
    size_per_task: Word


class Scaler(NumbaKernel):
    """Runs along several rows at once, with the offsets and scales repeated to match."""

    name = "simd"
    dtypes = FEATURE_DTYPES
    contiguous = True

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Array:
        given = [call.attributes[name].ravel().astype(np.float32) for name in ("offset", "scale")]
        tables = np.stack(np.broadcast_arrays(*given))
        features = tables.shape[1]
        repeats = round_up(ceil_div(_LONG_ROW, features), 16) if features < _LONG_ROW else 1
        return np.tile(tables, repeats).astype(np.float32 if call.dtype == "float32" else np.float64)

    def reshape(self, call: Call, prepared: Array, record: PerfRecord, context: Context) -> NativeLaunch:
        target, size, (offsets, scales) = self.target(context), call.input(0).size, prepared
        if size == 0:
            return NativeLaunch()
        size_per_task = round_up(ceil_div(size, target.task_count(size)), len(offsets))
        arguments = ScaleArguments(
            x=Address.input(0),
            y=Address.output(),
            offsets=offsets,
            scales=scales,
            period=len(offsets),
            size=size,
            size_per_task=size_per_task,
        )
        function = target.routine("features.scale", call.dtype)
        return NativeLaunch(Step(function, arguments, ceil_div(size, size_per_task)))


class NormalizeArguments(NamedTuple):
    x: Elements
    y: Elements
    features: Word
    rows: Word
    rows_per_task: Word


class Normalizer(NumbaKernel):
    """Two vectorised passes over a row, in float64, where no square of a float32 overflows."""

    name = "simd"
    dtypes = FEATURE_DTYPES
    contiguous = True
    in_place = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        target, x = self.target(context), call.input(0)
        if x.size == 0:
            return NativeLaunch()
        rows = x.size // x.shape[-1]
        rows_per_task = ceil_div(rows, target.task_count(4 * x.size))
        arguments = NormalizeArguments(
            x=Address.input(0),
            y=Address.output(),
            features=x.shape[-1],
            rows=rows,
            rows_per_task=rows_per_task,
        )
        function = target.routine("features.normalize", call.dtype, call.attributes["norm"])
        return NativeLaunch(Step(function, arguments, ceil_div(rows, rows_per_task)))


class SearchArguments(NamedTuple):
    x: Elements
    y: Elements
    keys: Words
    key_count: Word
    found: Elements
    """What each key stands for, and then what any other does: a value's bits, or the column of a 1."""
    categories: Word
    """The width of a one-hot row. As a column, it means none."""
    allows_unknown: Word
    size: Word
    size_per_task: Word


class SortedKeys(NamedTuple):
    keys: Array
    found: Array


def _sorted_keys(keys: Array, found: Array) -> SortedKeys:
    """Of equal keys, the last counts. `found` has one more entry than `keys`, which stays last."""
    if keys.dtype.kind == "f":
        keys = np.where(np.isnan(keys), NAN_KEY, (keys.astype(np.float64) + 0).view(np.int64))
    distinct, from_the_end = np.unique(keys[::-1].astype(np.int64), return_index=True)
    return SortedKeys(distinct, np.append(found[len(keys) - 1 - from_the_end], found[-1:]))


class Encoder(NumbaKernel):
    """A binary search without branches among the sorted keys."""

    name = "search"
    dtypes = FEATURE_DTYPES
    contiguous = True

    def declines(self, call: Call) -> str | None:
        return "gives only numbers" if call.outputs[0].dtype.hasobject else None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> SortedKeys:
        if self.op == "OneHotEncoder":
            categories = np.array(call.attributes["cats_int64s"], np.int64)
            return _sorted_keys(categories, np.arange(len(categories) + 1, dtype=np.int64))
        lookup = Lookup.of(self.op, call.attributes, call.input(0).dtype)
        return _sorted_keys(lookup.keys, lookup.values)

    def reshape(self, call: Call, prepared: SortedKeys, record: PerfRecord, context: Context) -> NativeLaunch:
        target, size, y = self.target(context), call.input(0).size, call.outputs[0]
        if size == 0:
            return NativeLaunch()
        is_one_hot = self.op == "OneHotEncoder"
        size_per_task = ceil_div(size, target.task_count(50 * size + y.size))
        arguments = SearchArguments(
            x=Address.input(0),
            y=Address.output(),
            keys=prepared.keys,
            key_count=len(prepared.keys),
            found=prepared.found,
            categories=y.shape[-1] if is_one_hot else 0,
            allows_unknown=call.attributes.get("zeros", 1),
            size=size,
            size_per_task=size_per_task,
        )
        if is_one_hot:
            function = target.routine("features.one_hot", call.dtype)
        else:
            function = target.routine("features.look_up", call.dtype, y.dtype.itemsize)
        return NativeLaunch(Step(function, arguments, ceil_div(size, size_per_task), error=_unknown_category))


def _unknown_category(status: int) -> OutOfRangeError:
    return OutOfRangeError(f"element {status - 1} of X is none of the categories, and `zeros` is 0")
