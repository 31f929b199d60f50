"""Elementwise operators, one at a time or as a fused chain."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import dtype_name
from kernelbay_numba.dtypes import FLOATS, HALVES
from kernelbay_numba.expression import EVERY, FUNCTIONS, INTEGERS
from kernelbay_numba.steps.elementwise import Formula, Term
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import InstructionSet

_POWERS = {2: "Square", 3: "Cube", 0.5: "HalfPower", -1: "Reciprocal"}
_LONG_UNSIGNED = ("uint32", "uint64")
# Each number of operands is a routine of its own.
_MOST_OPERANDS = 16


class _OnePass(NumbaKernel):
    """The base of the kernels that evaluate one formula of their inputs."""

    name = "simd"
    in_place = True
    follows_layout = True
    takes_slices = True

    def declines(self, call: Call) -> str | None:
        known = (*EVERY, *(self.dtypes or ()), *(_LONG_UNSIGNED if self.op == "Cast" else ()))
        for spec in call.inputs + call.outputs:
            if spec and dtype_name(spec.dtype) not in known:
                return f"has no {dtype_name(spec.dtype)}"
        if len(call.inputs) > _MOST_OPERANDS:
            return f"takes at most {_MOST_OPERANDS} inputs"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        formula = Formula(call.outputs[0].dtype)
        terms = [
            formula.operand(input_view(call, position)) if spec else None
            for position, spec in enumerate(call.inputs)
        ]
        self._build(formula, terms, call)
        formula.add_step(launch, self.target(context), output_view(call))
        return launch

    def _build(self, formula: Formula, terms: list[Term | None], call: Call) -> None:
        """Apply the operator to the inputs' terms. An absent input's term is None."""
        raise NotImplementedError


class Elementwise(_OnePass):
    """One vectorised pass, with broadcasting by strides."""

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        super().__init__(op, isa)
        self.dtypes = FUNCTIONS[op].dtypes

    def declines(self, call: Call) -> str | None:
        if reason := super().declines(call):
            return reason
        if self.op == "Cast" and _needs_the_reference(call.dtype, dtype_name(call.outputs[0].dtype)):
            return "does not have this cast"
        return _power_refusal(call.dtype, call.inputs[1]) if self.op == "Pow" else None

    def _build(self, formula: Formula, terms: list[Term | None], call: Call) -> None:
        _apply(formula, self.op, terms, call.inputs, call.attributes)


class Chain(_OnePass):
    """A chain of elementwise operators in one vectorised pass."""

    dtypes = FLOATS

    def declines(self, call: Call) -> str | None:
        for op, arguments, _ in call.attributes["program"]:
            if op not in FUNCTIONS or call.dtype not in FUNCTIONS[op].dtypes:
                return f"has no {op} in {call.dtype}"
            if op == "Pow" and (reason := _power_refusal(call.dtype, _specs(call, arguments)[1])):
                return reason
        return super().declines(call)

    def _build(self, formula: Formula, terms: list[Term | None], call: Call) -> None:
        for op, arguments, attributes in call.attributes["program"]:
            given = [terms[argument] for argument in arguments]
            terms.append(_apply(formula, op, given, _specs(call, arguments), dict(attributes)))


def _specs(call: Call, arguments: Sequence[int]) -> list[Spec | None]:
    """The specs of those arguments of a link in the chain that are inputs of the call."""
    return [call.inputs[argument] if argument < len(call.inputs) else None for argument in arguments]


def _power(exponent: Spec | None) -> str | None:
    """The function that raises a float to this exponent, if there is a simpler one than Pow."""
    if exponent is None or exponent.value is None or exponent.size != 1:
        return None
    return _POWERS.get(exponent.tolist()[0])


def _power_refusal(dtype: str, exponent: Spec | None) -> str | None:
    if dtype == "float64" and not _power(exponent):
        return "takes only the constant exponents 2, 3, 0.5 and -1 in float64"
    if dtype in INTEGERS and exponent and dtype_name(exponent.dtype) in FLOATS:
        return "raises integers only to integers"
    return None


def _needs_the_reference(source: str, destination: str) -> bool:
    """By way of float32, a float64 would be rounded twice. NumPy wraps a negative float's integer."""
    return (source == "float64" and destination in HALVES) or (
        source in FLOATS and destination in _LONG_UNSIGNED
    )


def _apply(
    formula: Formula,
    op: str,
    terms: Sequence[Term | None],
    specs: Sequence[Spec | None],
    attributes: Mapping[str, Any],
) -> Term:
    """Add an operator to the formula, as one instruction or several."""
    given = [term for term in terms if term is not None]
    if op == "Clip":
        x = given[0]
        _, low, high = terms
        # The maximum of x alone is x, and leaves the formula with an instruction even if there is no bound.
        result = formula.apply("Max", x) if low is None else formula.apply("Max", x, low)
        return result if high is None else formula.apply("Min", result, high)
    if op == "Pow" and dtype_name(formula.dtype) in FLOATS and (power := _power(specs[1])):
        return formula.apply(power, given[0])
    if op == "BitShift":
        return formula.apply(op, *given, formula.number(attributes["direction"] == "LEFT"))
    numbers = [formula.number(attributes.get(name, default)) for name, default in FUNCTIONS[op].attributes]
    function = "GeluTanh" if attributes.get("approximate") == "tanh" else op
    return formula.apply(function, *given, *numbers)
