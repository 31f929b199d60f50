"""Elementwise operators, one at a time or as a fused chain."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import dtype_name
from kernelbay_numba.expression import BYTES, EVERY, FLOATS, FUNCTIONS, HALVES
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.target import NumbaKernel

_POWERS = {2: "Square", 3: "Cube"}
_MOST_OPERANDS = 16  # each count is a routine of its own


def _power(exponent: Spec | None) -> str | None:
    known = exponent is not None and exponent.value is not None and exponent.size == 1
    return _POWERS.get(exponent.tolist()[0]) if exponent and known else None


def _needs_the_reference(source: str, target: str) -> bool:
    """By way of float32, a float64 would be rounded twice. A float that overflows a byte wraps."""
    return (source == "float64" and target in HALVES) or (source in FLOATS and target in BYTES)


def _apply(
    formula: Formula,
    name: str,
    terms: Sequence[Any],
    specs: Sequence[Spec | None],
    attributes: Mapping[str, Any],
) -> int:
    """An operator as instructions. An absent input's term is None."""
    if name == "Clip":
        x, low, high = terms
        x = formula.apply("Max", x) if low is None else formula.apply("Max", x, low)
        return x if high is None else formula.apply("Min", x, high)
    if name == "Pow":
        return formula.apply(_power(specs[1]) or "", terms[0])
    numbers = [formula.number(attributes.get(key, default)) for key, default in FUNCTIONS[name].attributes]
    return formula.apply("GeluTanh" if attributes.get("approximate") == "tanh" else name, *terms, *numbers)


class Elementwise(NumbaKernel):
    """One vectorised pass, with broadcasting by strides."""

    name = "simd"
    in_place = follows_layout = True

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        super().__init__(op, isa)
        self.dtypes = FUNCTIONS[op].dtypes

    def declines(self, call: Call) -> str | None:
        if other := {dtype_name(spec.dtype) for spec in call.inputs + call.outputs if spec} - set(EVERY):
            return f"has no {other.pop()}"
        if self.op == "Cast" and _needs_the_reference(call.dtype, dtype_name(call.outputs[0].dtype)):
            return "does not have this cast"
        if len(call.inputs) > _MOST_OPERANDS:
            return f"takes at most {_MOST_OPERANDS} inputs"
        return (
            "takes only the constant exponents 2 and 3"
            if self.op == "Pow" and not _power(call.inputs[1])
            else None
        )

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, formula = NativeLaunch(), Formula(call.outputs[0].dtype)
        terms = [
            spec and formula.operand(input_view(call, position)) for position, spec in enumerate(call.inputs)
        ]
        self._build(formula, terms, call)
        formula.add_step(launch, self.target(context), output_view(call))
        return launch

    def _build(self, formula: Formula, terms: list[Any], call: Call) -> None:
        _apply(formula, self.op, terms, call.inputs, call.attributes)


class Chain(Elementwise):
    """A chain of elementwise operators in one vectorised pass."""

    dtypes = FLOATS

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        NumbaKernel.__init__(self, op, isa)

    def declines(self, call: Call) -> str | None:
        for name, arguments, _ in call.attributes["program"]:
            if name not in FUNCTIONS or call.dtype not in FUNCTIONS[name].dtypes:
                return f"has no {name} in {call.dtype}"
            if name == "Pow" and not _power(_specs(call, arguments)[1]):
                return "takes only the constant exponents 2 and 3"
        return super().declines(call)

    def _build(self, formula: Formula, terms: list[Any], call: Call) -> None:
        for name, arguments, attributes in call.attributes["program"]:
            given = [terms[argument] for argument in arguments]
            terms.append(_apply(formula, name, given, _specs(call, arguments), dict(attributes)))


def _specs(call: Call, arguments: Sequence[int]) -> list[Spec | None]:
    return [call.inputs[argument] if argument < len(call.inputs) else None for argument in arguments]
