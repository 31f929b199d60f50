"""Elementwise operators. Each is a program, as `Elementwise` holds one, for the same routine."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelbay import Call, Spec
from kernelbay.ops import dtype_name
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import FLOATS, CudaKernel
from kernelbay_cuda.kernels.copies import chain_step, view
from kernelbay_cuda.launch import OUTPUT, Launch

_NUMBERS = (*FLOATS, "int64", "int32")
_EVERY = (*_NUMBERS, "int8", "uint8", "bool")
_OPERATORS = {
    FLOATS: "Div Pow Sqrt Reciprocal Exp Log Erf Tanh Sin Cos IsNaN Sigmoid Gelu Swish Relu PRelu LeakyRelu"
    " HardSigmoid HardSwish Softplus Floor Ceil Sum BatchNormalization kernelbay.Elementwise",
    _NUMBERS: "Add Sub Mul Neg Abs Min Max Clip Less LessOrEqual Greater GreaterOrEqual",
    _EVERY: "Equal Where Cast",
    ("bool",): "Not And Or",
}

Instruction = tuple[str, tuple[int, ...], tuple[tuple[str, float], ...]]


def _instruction(name: str, arguments: Any, attributes: Mapping[str, Any]) -> Instruction:
    numbers = tuple((key, value) for key, value in attributes.items() if isinstance(value, int | float))
    return "GeluTanh" if attributes.get("approximate") == "tanh" else name, tuple(arguments), numbers


def _conversion(source: str, target: str) -> str:
    if target in FLOATS:
        return "ToFloat"
    if target == "bool":
        return "ToBool"
    return "Identity" if source not in FLOATS else "ToInt64" if target == "int64" else "ToInt32"


def _program(call: Call) -> list[Instruction]:
    """Its values are numbered from the inputs that are present."""
    count = sum(spec is not None for spec in call.inputs)
    if call.name == "Elementwise":
        return [_instruction(name, values, dict(pairs)) for name, values, pairs in call.attributes["program"]]
    if call.name == "Cast":
        return [(_conversion(call.dtype, dtype_name(call.outputs[0].dtype)), (0,), ())]
    if call.name == "Clip":
        folds = [name for name, bound in zip(("Max", "Min"), call.inputs[1:]) if bound]
    elif call.name in ("Sum", "Min", "Max"):
        folds = [call.name.replace("Sum", "Add")] * (count - 1)
    else:
        return [_instruction(call.name, range(count), call.attributes)]
    return [(name, (turn and count + turn - 1, turn + 1), ()) for turn, name in enumerate(folds)]


def _aligned(call: Call, position: int) -> Spec:
    """The input, with axes that broadcast against the output's."""
    spec, rank = call.input(position), call.outputs[0].ndim
    if position and call.name == "BatchNormalization":
        ones = (1,) * (rank - 2)
        return Spec(spec.shape + ones, spec.dtype, spec.strides + ones)
    return Spec((), spec.dtype) if position and call.name == "Clip" else spec


class Elementwise(CudaKernel):
    """One pass over memory, with broadcasting and any strides."""

    name = "chain"
    in_place = True

    def declines(self, call: Call) -> str | None:
        if call.attributes.get("training_mode"):
            return "is for inference"
        if len(call.inputs) > 16:  # a kernel's arguments may take 4 KiB
            return "takes at most 16 inputs"
        others = {dtype_name(spec.dtype) for spec in call.inputs + call.outputs if spec} - set(_EVERY)
        return f"does not handle {min(others)}" if others else None

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        y, present = call.outputs[0], [position for position, spec in enumerate(call.inputs) if spec]
        inputs = [view(position, _aligned(call, position), y.shape) for position in present]
        dtypes = [dtype_name(spec.dtype) for spec in call.inputs + call.outputs if spec]
        return Launch([chain_step(device, tuple(_program(call)), inputs, view(OUTPUT, y), dtypes)])


def kernels() -> Iterator[CudaKernel]:
    return (Elementwise(op, dtypes=dtypes) for dtypes, names in _OPERATORS.items() for op in names.split())
