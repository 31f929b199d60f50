"""The kernel for elementwise operators. It writes each as a program, and one routine runs any program."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelbay import Call, PerfRecord, Spec
from kernelbay.ops import dtype_name
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import FLOATS, CudaKernel, along_channels
from kernelbay_cuda.launch import OUTPUT, Instruction, Launch, Program, input_slot
from kernelbay_cuda.steps import elementwise_step, flat

_NUMBERS = (*FLOATS, "int64", "int32")
_EVERY = (*_NUMBERS, "int8", "uint8", "bool")
_OPERATORS_BY_DTYPES = {
    FLOATS: "Div Pow Sqrt Reciprocal Exp Log Erf Tanh Sin Cos IsNaN Sigmoid Gelu Swish Relu PRelu LeakyRelu"
    " HardSigmoid HardSwish Softplus Floor Ceil Sum BatchNormalization kernelbay.Elementwise",
    _NUMBERS: "Add Sub Mul Neg Abs Min Max Clip Less LessOrEqual Greater GreaterOrEqual",
    _EVERY: "Equal Where Cast",
    ("bool",): "Not And Or",
}
_OPERATORS = " ".join(_OPERATORS_BY_DTYPES.values()).split()
_BINARY_FORMULA = {"Sum": "Add", "Min": "Min", "Max": "Max"}
"""The formula that each operator of any number of inputs applies to two at a time."""
_MOST_INPUTS = 16
"""Each input adds to the routine's arguments, which CUDA limits to 4 KiB."""


def _instruction(op: str, operands: Iterable[int], attributes: Mapping[str, object]) -> Instruction:
    formula = "GeluTanh" if attributes.get("approximate") == "tanh" else op
    numbers = tuple((name, value) for name, value in attributes.items() if isinstance(value, int | float))
    return Instruction(formula=formula, operands=tuple(operands), attributes=numbers)


def _conversion(source: str, target: str) -> str:
    """Return the formula for a cast. The routine's store does the last narrowing, to `target` itself."""
    if target in FLOATS:
        return "ToFloat"
    if target == "bool":
        return "ToBool"
    if source not in FLOATS:
        return "Identity"
    return {"int64": "ToInt64", "int32": "ToInt32", "int8": "ToByte", "uint8": "ToByte"}[target]


def _left_fold(formulas: Sequence[str]) -> Program:
    """Return the program that takes the first input, and combines it with each later one in turn."""
    inputs = len(formulas) + 1
    program = []
    so_far = 0
    for number, formula in enumerate(formulas):
        program.append(Instruction(formula=formula, operands=(so_far, number + 1)))
        so_far = inputs + number
    return tuple(program)


def _program(call: Call) -> Program:
    """Return the program for a call. Its first values are the inputs that are present."""
    if call.name == "Elementwise":
        return tuple(
            _instruction(op, operands, dict(attributes))
            for op, operands, attributes in call.attributes["program"]
        )
    if call.name == "Cast":
        formula = _conversion(call.dtype, dtype_name(call.outputs[0].dtype))
        return (Instruction(formula=formula, operands=(0,)),)
    if call.name == "Clip":
        bounds = zip(("Max", "Min"), call.inputs[1:])
        return _left_fold([formula for formula, bound in bounds if bound is not None])
    inputs = len([spec for spec in call.inputs if spec is not None])
    if call.name in _BINARY_FORMULA:
        return _left_fold([_BINARY_FORMULA[call.name]] * (inputs - 1))
    return (_instruction(call.name, range(inputs), call.attributes),)


def _broadcastable_input(call: Call, position: int) -> Spec:
    """Return an input with axes that broadcast against the output's in NumPy's way."""
    spec = call.input(position)
    if position > 0 and call.name == "BatchNormalization":
        return along_channels(spec, call.outputs[0].ndim)
    if position > 0 and call.name == "Clip":
        return Spec((), spec.dtype)
    return spec


class Elementwise(CudaKernel):
    """One pass over memory, with broadcasting and any strides."""

    name = "chain"
    in_place = True

    def __init__(self, qualified_op: str, dtypes: Sequence[str]) -> None:
        super().__init__(qualified_op)
        self.dtypes = dtypes

    def declines(self, call: Call) -> str | None:
        if call.attributes.get("training_mode"):
            return "is for inference"
        if len(call.inputs) > _MOST_INPUTS:
            return f"takes at most {_MOST_INPUTS} inputs"
        for op, _, _ in call.attributes.get("program", ()):
            if op not in _OPERATORS:
                return f"has no {op}"
        unhandled = {dtype_name(spec.dtype) for spec in call.inputs + call.outputs if spec} - set(_EVERY)
        return f"does not handle {min(unhandled)}" if unhandled else None

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        y = call.outputs[0]
        present = [position for position, spec in enumerate(call.inputs) if spec is not None]
        step = elementwise_step(
            device.limits,
            _program(call),
            inputs=[
                flat(input_slot(position), _broadcastable_input(call, position), y.shape)
                for position in present
            ],
            input_dtypes=[dtype_name(call.input(position).dtype) for position in present],
            output=flat(OUTPUT, y, y.shape),
            output_dtype=dtype_name(y.dtype),
        )
        return Launch([step])


def kernels() -> Iterator[CudaKernel]:
    for dtypes, operators in _OPERATORS_BY_DTYPES.items():
        for op in operators.split():
            yield Elementwise(op, dtypes)
