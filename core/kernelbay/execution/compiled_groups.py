"""Handing a group to its compiler, and holding the function that comes back to its contract."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from kernelbay.errors import KernelError
from kernelbay.graph.feeds import handed_over
from kernelbay.graph.groups import Group
from kernelbay.graph.ir import ValueInfo
from kernelbay.graph.weights import release
from kernelbay.kernels.kernel import Context
from kernelbay.plugins.compilers import GroupCompiler


class CompiledGroup:
    """A group as its compiler runs it, for inputs of one set of dtypes and ranks."""

    def __init__(
        self, function: Callable[[dict[str, Any]], Sequence[Any]], output_count: int, prepare_seconds: float
    ) -> None:
        self.function = function
        self.output_count = output_count
        self.prepare_seconds = prepare_seconds
        self.needs_care = False
        """Whether it has returned an input, a constant, a view or a scalar, which no caller may get as is."""

    def run(self, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        """The group's outputs. Any fault of the function's is raised as a `KernelError`."""
        try:
            results = self.function({name: _dense(value) for name, value in inputs.items()})
        except MemoryError:
            raise
        except Exception as error:
            raise KernelError(f"raised {_described(error)}") from error
        if not isinstance(results, list | tuple):
            raise KernelError(f"returned {type(results).__name__}, and not a list of its outputs")
        if len(results) != self.output_count:
            raise KernelError(f"returned {len(results)} outputs, and the group has {self.output_count}")
        seen = set(map(id, inputs.values()))
        outputs = []
        for result in results:
            if isinstance(result, np.generic):  # NumPy's own functions give a scalar for an array of no axes.
                result = np.array(result)
                self.needs_care = True
            if not isinstance(result, np.ndarray | list | dict | None):
                raise KernelError(f"returned {type(result).__name__} as an output, and not a NumPy array")
            is_shared = id(result) in seen or _is_view_or_constant(result)
            self.needs_care |= is_shared
            seen.add(id(result))
            outputs.append(result if is_shared else handed_over(result))
        return tuple(outputs)


def compile_group(compiler: GroupCompiler, group: Group, context: Context) -> CompiledGroup:
    """Raises a `KernelError` with the compiler's reason, if it fails."""
    started = perf_counter()
    try:
        function = compiler.compile(group, context)
    except Exception as error:  # A `MemoryError` too: other backends may well need less.
        raise KernelError(f"failed to compile it: {_described(error)}") from error
    finally:
        for array in group.constants.values():
            release(array)
    if not callable(function):
        raise KernelError(f"compiled it to {type(function).__name__}, and not to a function")
    return CompiledGroup(function, len(group.outputs), perf_counter() - started)


def type_of(name: str, value: Any, declared: Mapping[str, ValueInfo]) -> ValueInfo:
    """What a compiler may rely on for an input: what the model declares, or else its dtype and rank."""
    info = declared.get(name)
    if info is not None and info.kind != "tensor":
        return info
    if isinstance(value, np.ndarray):
        if info is not None and info.shape is not None and len(info.shape) == value.ndim:
            return ValueInfo(name, value.dtype, info.shape)
        return ValueInfo(name, value.dtype, (None,) * value.ndim)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element = ValueInfo(name, value[0].dtype)
        return element._replace(kind="sequence", element=element)
    return ValueInfo(name)


def key_of(inputs: Sequence[Any]) -> Hashable:
    """A key that is the same for inputs of the same shapes and dtypes."""
    return tuple([(x.shape, x.dtype) if isinstance(x, np.ndarray) else not x for x in inputs])


def _is_view_or_constant(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (isinstance(value.base, np.ndarray) or not value.flags.writeable)


def _dense(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
        return value.copy()
    return value


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
