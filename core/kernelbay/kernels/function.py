"""The function form of a kernel: inputs by position, attributes by keyword, arrays returned."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelbay.devices.device import HOST
from kernelbay.errors import KernelError
from kernelbay.forks import cached_property
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call, output_keyword
from kernelbay.ops.definition import OpDefinition
from kernelbay.ops.op import frozen
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import DType, Spec, Tensor, dtype_name

Parameter = inspect.Parameter


class FunctionKernel(Kernel):
    """What `@kernel` makes. It can still be called as the function that it wraps."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        op: str,
        name: str = "default",
        domain: str = "",
        dtypes: Sequence[str] | None = None,
        device: str = "cpu",
        priority: int = 50,
        precision: str = HIGHEST,
        contiguous: bool = False,
        declines: Callable[[Call], str | None] | None = None,
    ) -> None:
        self.function = function
        self.op = op
        self.name = name
        self.domain = domain
        self.dtypes = dtypes
        self.device = device
        self.priority = priority
        self.precision = precision
        self.contiguous = contiguous
        self._declines = declines

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        """Call the decorated function itself, with no checks."""
        return self.function(*inputs, **attributes)

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or f"{self.op} as a Python function.").strip().partition("\n")[0]

    @cached_property
    def _parameters(self) -> dict[str, Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @property
    def takes_out(self) -> bool:
        return "out" in self._parameters

    def _has_parameter(self, kind: object) -> bool:
        return any(parameter.kind is kind for parameter in self._parameters.values())

    def _input_parameters(self, call: Call) -> list[Parameter]:
        keywords = {*call.attributes, "out", "outputs"}
        kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        return [p for p in self._parameters.values() if p.kind in kinds and p.name not in keywords]

    def declines(self, call: Call) -> str | None:
        # A function that does not name an attribute or input would silently ignore it.
        for name, value in call.attributes.items():
            named = name in self._parameters or self._has_parameter(Parameter.VAR_KEYWORD)
            if not named and frozen(value) != frozen(call.definition.attributes[name].default):
                return f"does not take the attribute {name!r}"
        if not self._has_parameter(Parameter.VAR_POSITIONAL) and _input_count(call) > len(
            self._input_parameters(call)
        ):
            return f"does not take {_input_count(call)} inputs"
        if self.takes_out and not call.outputs:
            return "needs `out`, but the output's shape depends on the data"
        return self._declines(call) if self._declines else None

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> "FunctionLaunch":
        keywords = dict(call.attributes)
        if not self._has_parameter(Parameter.VAR_KEYWORD):
            keywords = {name: value for name, value in keywords.items() if name in self._parameters}
        if "outputs" in self._parameters:
            keywords["outputs"] = call.output_count
        # An absent input is passed as None, unless it comes last and the function has a default for it.
        required = [found for found in self._input_parameters(call) if found.default is Parameter.empty]
        arity = max(len(required), _input_count(call))
        return FunctionLaunch(partial(self.function, **keywords), arity, call, context)

    def run(
        self, launch: Any, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], context: Context
    ) -> None:
        if self.takes_out:
            out = outputs[0] if len(outputs) == 1 else tuple(outputs)
            launch.function(*inputs[: launch.arity], out=out)
        else:
            for result, output in zip(launch.results(inputs), outputs):
                context.device.copy(result, output)


class Decomposition(FunctionKernel):
    """An operator computed as the operators that it is defined by, each on its own best kernel."""

    def __init__(self, definition: OpDefinition, device: str) -> None:
        assert definition.decompose
        super().__init__(
            definition.decompose,
            op=definition.name,
            domain=definition.domain,
            name="decomposed",
            device=device,
            priority=0,
        )

    @property
    def summary(self) -> str:
        return "Runs the operators that this one is defined by."

    def declines(self, call: Call) -> None:
        return None

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> "FunctionLaunch":
        keywords = {**call.attributes, **output_keyword(self.function, call.output_count)}
        return FunctionLaunch(
            partial(self.function, context.emit, **keywords), len(call.inputs), call, context
        )


class FunctionLaunch:
    """A launch that calls a function of the first `arity` inputs, which returns the outputs.

    What it returns is held to the operator's definition.
    """

    def __init__(self, function: Callable[..., Any], arity: int, call: Call, context: Context) -> None:
        self.function = function
        self.arity = arity
        self._count = call.output_count
        self._outputs = call.outputs
        self._device = context.device

    def results(self, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """Call the function, and return its outputs. Raise `KernelError` if they do not fit the call."""
        with np.errstate(all="ignore"):  # infinity and NaN are answers, as in native kernels
            returned = self.function(*inputs[: self.arity])
        results = list(returned[: self._count]) if isinstance(returned, tuple | list) else [returned]
        if self._device is HOST:
            results = [np.asarray(result) for result in results]
        if len(results) < (self._count or 0):
            raise KernelError(f"returned {len(results)} of {self._count} outputs")
        for result, wanted in zip(results, self._outputs):
            if result.shape != wanted.shape or dtype_name(result.dtype) != dtype_name(wanted.dtype):
                raise KernelError(f"returned {Spec(result.shape, result.dtype)} in place of {wanted}")
        return results

    def owned_results(self, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """The results, copied if anything else can reach them: an input, or a buffer kept for reuse."""
        results = self.results(inputs)
        for position in range(len(results)):
            if self._device is not HOST or not _is_private(results, position):
                shared = results[position]
                results[position] = self._device.empty(shared.shape, _native(shared.dtype))
                self._device.copy(shared, results[position])
        return results


def _input_count(call: Call) -> int:
    """The number of inputs, up to the last that is present."""
    return max((position + 1 for position, spec in enumerate(call.inputs) if spec), default=0)


def _references(results: list[Tensor], position: int) -> int:
    return sys.getrefcount(results[position])


_UNSHARED = _references([object()], 0)  # measured, because Python versions count differently


def _is_private(results: list[Tensor], position: int) -> bool:
    """Whether the result is a plain array that nothing but the list refers to."""
    if _references(results, position) > _UNSHARED:
        return False
    flags = results[position].flags
    return bool(flags.owndata and flags.c_contiguous and flags.writeable and results[position].dtype.isnative)


def _native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def kernel(
    op: str,
    *,
    dtypes: Sequence[str] | None = None,
    name: str | None = None,
    domain: str = "",
    device: str = "cpu",
    priority: int = 50,
    precision: str = HIGHEST,
    contiguous: bool = False,
    declines: Callable[[Call], str | None] | None = None,
) -> Callable[[Callable[..., Any]], FunctionKernel]:
    """Make a kernel of a function that takes inputs by position and attributes by keyword.

    The function returns its outputs, or writes them to a parameter `out`. A parameter `outputs` gets their
    number.

    Args:
        op: The operator's name.
        dtypes: The names of the dtypes that it serves; by default, all of the operator's.
        name: What tells it from the backend's other kernels for the operator; by default, the function's.
        domain: The operator's domain.
        device: The device whose tensors it takes.
        priority: Higher wins where there is no perf record.
        precision: The precision that it meets. One that is "high" serves only callers who accept that.
        contiguous: Whether inputs must be row-major. Others are then copied first.
        declines: A function of the call that gives the reason not to serve it, or None.
    """

    def decorate(function: Callable[..., Any]) -> FunctionKernel:
        return FunctionKernel(
            function,
            op=op,
            name=name or function.__name__,
            domain=domain,
            dtypes=dtypes,
            device=device,
            priority=priority,
            precision=precision,
            contiguous=contiguous,
            declines=declines,
        )

    return decorate
