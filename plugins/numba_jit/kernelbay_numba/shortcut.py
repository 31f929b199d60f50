"""The "shortcut" delegate: a built-in function checks a call's arrays, allocates its result and replays it.

Its native half is `routines/shortcut.py`.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Context
from kernelbay.native import CheckedCall, NativeShortcut
from kernelbay_numba.arguments import Table, Word, flat
from kernelbay_numba.builtin import DATA_WORD, METH_O, bound_function, method_for, python_api
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.levels import Level, level_named

MOST_INPUTS = 14
"""A replay's arguments are put together on the stack."""
_FREE_BLOCK = "all_free"


class Python(NamedTuple):
    """The addresses of what the routine needs of CPython and NumPy."""

    as_tuple: Word
    length: Word
    item: Word
    attribute: Word
    call: Word
    is_true: Word
    keep: Word
    drop: Word
    none: Word
    list_type: Word
    tuple_type: Word
    array_type: Word


class ShortcutArguments(NamedTuple):
    """The fields of a `CheckedCall`. An object is given by its address."""

    python: Python
    allocate: Word
    shape: Word
    dtype: Word
    workspace: Word
    free_block: Word
    """The name of the workspace's attribute."""
    replay: Word
    given: Word
    """How many tensors the caller gives."""
    tail_length: Word
    table: Table
    """The tail. Then, for each given tensor: its dtype or 0 if it is absent, its rank, shape and strides."""


class _Words(np.ndarray[Any, np.dtype[np.int64]]):
    """The words that a shortcut reads."""

    referents: tuple[object, ...]
    """The objects whose addresses are among the words."""


@cache
def _python() -> Python:
    return Python(
        as_tuple=python_api("PySequence_Tuple"),
        length=python_api("PyTuple_Size"),
        item=python_api("PyTuple_GetItem"),
        attribute=python_api("PyObject_GetAttr"),
        call=python_api("PyObject_Vectorcall"),
        is_true=python_api("PyObject_IsTrue"),
        keep=python_api("Py_IncRef"),
        drop=python_api("Py_DecRef"),
        none=id(None),
        list_type=id(list),
        tuple_type=id(tuple),
        array_type=id(np.ndarray),
    )


def shortcut_routine(cache_dir: Path, level: Level | None) -> int:
    return address_of(cache_dir, "shortcut.shortcut", DATA_WORD, level=level)


@cache
def _shortcut_method(cache_dir: Path, level: Level | None) -> int:
    return method_for("shortcut", shortcut_routine(cache_dir, level), METH_O)


def native_shortcut(context: Context, call: CheckedCall) -> NativeShortcut | None:
    if len(call.samples) + len(call.tail) > MOST_INPUTS:
        return None
    table = [id(tensor) for tensor in call.tail]
    for sample in call.samples:
        if sample is None:
            table += (0, 0)
        else:
            table += (id(sample.dtype), sample.ndim, *sample.shape, *sample.strides)
    arguments = ShortcutArguments(
        python=_python(),
        allocate=id(call.allocate),
        shape=id(call.shape),
        dtype=id(call.dtype),
        workspace=id(call.workspace),
        free_block=id(_FREE_BLOCK),
        replay=id(call.replay),
        given=len(call.samples),
        tail_length=len(call.tail),
        table=(),
    )
    *fields, _ = flat(arguments)
    words = np.array([*fields, *table], np.int64).view(_Words)
    dtypes = [sample.dtype for sample in call.samples if sample is not None]
    words.referents = (call._replace(samples=(), tail=tuple(call.tail)), dtypes)
    return bound_function(_shortcut_method(context.cache_dir, level_named(context.level)), words)
