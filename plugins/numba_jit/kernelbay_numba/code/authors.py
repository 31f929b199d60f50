"""Routines of other packages: finding one by its name, and tracing a mistake to its author's line."""

import linecache
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, NamedTuple

from kernelbay import KernelError

_OUR_PACKAGES = {"kernelbay", "kernelbay_numba", "numba", "llvmlite", "numpy", *sys.stdlib_module_names}

is_checking: ContextVar[bool] = ContextVar("is_checking", default=False)
"""Whether another package's routine is being emitted. Looking for mistakes would slow the built-in ones."""


class Line(NamedTuple):
    """A line of an author's source."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class Mistake(TypeError):
    """A mistake that shows only once the whole routine is emitted, with the line that it was made on."""

    def __init__(self, message: str, line: Line | None) -> None:
        super().__init__(message)
        self.line = line


def current_line() -> Line | None:
    """The innermost line of an author's that is running."""
    return _first_of_an_author(walk_stack(sys._getframe()))


def builder_named(name: str) -> Callable[..., Any]:
    """The function that "module:function" names."""
    module_name, _, function_name = name.partition(":")
    module = import_module(module_name)
    if not hasattr(module, function_name):
        raise KernelError(f"{module.__file__} has no function {function_name!r}")
    function: Callable[..., Any] = getattr(module, function_name)
    return function


@contextmanager
def reporting_mistakes(name: str, parameters: tuple[Hashable, ...]) -> Iterator[None]:
    """Check the routine that is emitted meanwhile, and raise any error as one that begins with its place."""
    token = is_checking.set(True)
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        line = _line_of(error, name)
        cause = str(error) if isinstance(error, Mistake | KernelError) else f"{type(error).__name__}: {error}"
        given = ", ".join(["isa", *map(repr, parameters[1:])])
        message = f"cannot compile {name}({given}): {cause}"
        if line is not None:
            message = f"{line}: {message}{os.linesep}    {linecache.getline(*line).strip()}"
        raise KernelError(message) from error
    finally:
        is_checking.reset(token)


def _line_of(error: Exception, name: str) -> Line | None:
    """Where the mistake was made, or failing that, where the routine's function begins."""
    if isinstance(error, Mistake) and error.line is not None:
        return error.line
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return Line(error.filename, error.lineno)
    if line := _first_of_an_author(reversed(list(walk_tb(error.__traceback__)))):
        return line
    module_name, _, function_name = name.partition(":")
    code = getattr(getattr(sys.modules.get(module_name), function_name, None), "__code__", None)
    return None if code is None else Line(code.co_filename, code.co_firstlineno)


def _first_of_an_author(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    for frame, number in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OUR_PACKAGES:
            return Line(frame.f_code.co_filename, number)
    return None
