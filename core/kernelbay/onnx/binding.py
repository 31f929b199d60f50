"""`IOBinding`: a session's inputs and outputs, tied to memory ahead of a run."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, DTypeError, KernelbayError, suggestion
from kernelbay.onnx import peer
from kernelbay.onnx.engine import Engine
from kernelbay.onnx.errors import Definite, also
from kernelbay.onnx.values import (
    OrtValue,
    array_at,
    contents_of,
    element_dtype,
    require_fit,
    require_host,
    value_holding,
    value_over,
    vector_of,
)


class IOBinding:
    """Has the methods of `onnxruntime.IOBinding`, for memory on the host.

    Inputs are read where they lie, at each run. Results are copied into the outputs' memory once the whole
    run has succeeded, so an output may be bound to an input's memory.
    """

    def __init__(self, session: Any) -> None:
        self._input_names: Collection[str] = [
            argument.name for argument in (*session.get_inputs(), *session.get_overridable_initializers())
        ]
        self.inputs: dict[str, Any] = {}
        """Arrays and `OrtValue`s, by name."""
        self.outputs: dict[str, Any] = {}
        """`OrtValue`s by name, in the order of binding. None stands for one that the next run makes."""
        self.preallocated: set[str] = set()
        """The outputs whose memory is the caller's."""

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an array as an input."""
        self._bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Bind an `OrtValue` of either runtime as an input."""
        self._bind_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind the contiguous tensor at an address. The caller keeps it alive."""
        require_host(device_type)
        self._bind_input(name, value_over(array_at(buffer_ptr, shape, element_dtype(element_type))))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output: in the contiguous tensor at an address, or without one, in new memory."""
        require_host(device_type)
        if buffer_ptr is None:
            self.outputs[name] = None
            self.preallocated.discard(name)
        elif element_type is None or shape is None:
            raise ArgumentError(f"output {name!r} has a buffer, so it needs an `element_type` and a `shape`")
        else:
            self.bind_ortvalue_output(
                name, value_over(array_at(buffer_ptr, shape, element_dtype(element_type)))
            )

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Ask for an output in a value that has its shape and type."""
        self.outputs[name] = ortvalue
        self.preallocated.add(name)

    def get_outputs(self) -> list[Any]:
        """The outputs in the order of binding. A later run writes into them again if their shapes stay."""
        return [OrtValue(None) if value is None else value for value in self.outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> Any:
        """The outputs in ONNX Runtime's own kind of list, or in a plain one without ONNX Runtime."""
        return self.get_outputs() if peer.onnxruntime() is None else vector_of(self.outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of the outputs, in the order of binding."""
        return [deepcopy(contents_of(value)) for value in self.outputs.values()]

    def clear_binding_inputs(self) -> None:
        """Unbind all inputs."""
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbind all outputs."""
        self.outputs.clear()
        self.preallocated.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing: the host's memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """Does nothing, as `synchronize_inputs`."""

    def _bind_input(self, name: str, value: Any) -> None:
        if name not in self._input_names:
            known = ", ".join(map(repr, self._input_names))
            message = f"the model has no input {name!r}: it has {known}{suggestion(name, self._input_names)}"
            raise also(ArgumentError(message), RuntimeError)
        self.inputs[name] = value


def run_bound(engine: Engine, binding: IOBinding, run_options: Any) -> None:
    """Run on the bound inputs and fill the bound outputs. After an error, no output has changed."""
    try:
        if not binding.outputs:
            raise also(ArgumentError("no output is bound; call `bind_output` for those wanted"), Definite)
        names = list(binding.outputs)
        results = dict(zip(names, engine.run(names, binding.inputs, run_options)))
        targets = {name: contents_of(value) for name, value in binding.outputs.items()}
        for name in binding.preallocated:
            if not isinstance(results[name], np.ndarray) or not isinstance(targets[name], np.ndarray):
                raise DTypeError(f"output {name!r} is bound to a buffer, for which both must be tensors")
            require_fit(targets[name], results[name], f"the buffer of output {name!r}")
    except KernelbayError as error:  # ONNX Runtime raises a RuntimeError for whatever goes wrong here
        raise also(error, RuntimeError) from error.__cause__
    for name, result in results.items():
        if name in binding.preallocated or _can_reuse(targets[name], result):
            np.copyto(targets[name], result)
        else:
            binding.outputs[name] = value_holding(result)


def _can_reuse(earlier: Any, result: Any) -> bool:
    if not isinstance(earlier, np.ndarray) or not isinstance(result, np.ndarray):
        return False
    return (earlier.shape, earlier.dtype) == (result.shape, result.dtype) and not result.dtype.hasobject
