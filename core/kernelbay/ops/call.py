"""An operator with checked attributes (`Operation`), and the same with checked inputs (`Call`)."""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from kernelbay.errors import ArgumentError, DTypeError, KernelbayError, ShapeError, suggestion
from kernelbay.ops.definition import REQUIRED, OpDefinition
from kernelbay.ops.op import Op, frozen
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import Spec, dtype_name


class Call(NamedTuple):
    """Everything that a kernel may know before it runs."""

    definition: OpDefinition
    attributes: Mapping[str, Any]
    """Every attribute of the definition, defaults included."""
    inputs: tuple[Spec | None, ...]
    """One for each position of the definition; None where an optional input is absent."""
    outputs: tuple[Spec, ...]
    """Empty when their shapes depend on the data."""
    output_count: int | None
    dtype: str
    """The dtype under which kernels for this call are registered."""
    precision: str = HIGHEST
    """The precision that the caller accepts: "highest" or "high"."""

    def input(self, position: int) -> Spec:
        """The input at this position, which must be present."""
        spec = self.inputs[position]
        assert spec is not None, f"input {position} is absent"
        return spec

    @property
    def name(self) -> str:
        """The operator's name, without its domain."""
        return self.definition.name

    @property
    def op(self) -> Op:
        """An `Op` that makes this call again, given all its inputs by position."""
        return Op(self.name, domain=self.definition.domain, outputs=self.output_count, **self.attributes)

    @property
    def work(self) -> int:
        """The floating-point operations that the call does, from which GFLOP/s are worked out."""
        if self.definition.work and self.outputs:
            return self.definition.work(self)
        return max((spec.size for spec in self.inputs + self.outputs if spec), default=0)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(str(spec) for spec in self.inputs if spec)})"


class Operation:
    """An `Op` checked against its definition."""

    def __init__(self, definition: OpDefinition, op: Op) -> None:
        self.definition = definition
        self.name = definition.name
        self.output_count = definition.outputs if op.outputs is None else op.outputs
        given = {key: value for key, value in op.attributes.items() if value is not None}
        # An `Op` may give small inputs by name, among its attributes.
        self.named_inputs = {
            position: given.pop(formal.name)
            for position, formal in enumerate(definition.inputs)
            if formal.name in given and formal.name not in definition.attributes
        }
        try:
            self.attributes = _checked_attributes(definition, given)
            if definition.validate:
                definition.validate(self.attributes)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
        self.key: Hashable = (definition.qualified_name, self.output_count, frozen(self.attributes))
        self._infer_keywords = self.attributes | output_keyword(definition.infer, self.output_count)

    def arrange(self, given: Sequence[Any]) -> list[Any]:
        """`given` with the named inputs put in, and None in each position left out."""
        formals = self.definition.inputs
        inputs = list(given) + [None] * (len(formals) - len(given))
        if len(inputs) > len(formals) and not self._is_variadic:
            raise ArgumentError(f"{self.name}: takes {self._input_list()}, got {len(given)}")
        for position, value in self.named_inputs.items():
            if inputs[position] is not None:
                raise ArgumentError(
                    f"{self.name}: input {formals[position].name!r} is given both by name and by position"
                )
            inputs[position] = value
        for position, value in enumerate(inputs):
            formal = self.definition.input_at(position)
            if value is None and not formal.optional:
                raise ArgumentError(
                    f"{self.name}: input {formal.name!r} is missing: takes {self._input_list()}, "
                    f"got {sum(value is not None for value in inputs)}"
                )
        return inputs

    def bind(self, inputs: Sequence[Spec | None]) -> Call:
        """Check arranged inputs and work out the outputs."""
        dtype = self._checked_dtype(inputs)
        try:
            inferred = self.definition.infer(*inputs, **self._infer_keywords)
        except KernelbayError as error:
            raise type(error)(f"{self.name}: {error}: {self._describe(inputs)}") from None
        except (ValueError, IndexError, ArithmeticError) as error:
            raise ShapeError(f"{self.name}: cannot take {self._describe(inputs)} ({error})") from error
        results = [inferred] if isinstance(inferred, Spec) else inferred or []
        outputs = tuple(Spec(tuple(spec.shape), spec.dtype) for spec in results[: self.output_count])
        if outputs and len(outputs) < (self.output_count or 0):
            raise ArgumentError(
                f"{self.name}: has {len(outputs)} outputs, {self.output_count} were asked for"
            )
        if dtype is None:  # an operator without inputs, such as Constant
            dtype = dtype_name(outputs[0].dtype) if outputs else "float32"
        return Call(
            definition=self.definition,
            attributes=self.attributes,
            inputs=tuple(inputs),
            outputs=outputs,
            output_count=len(outputs) or self.output_count,
            dtype=dtype,
        )

    @property
    def _is_variadic(self) -> bool:
        return bool(self.definition.inputs) and self.definition.inputs[-1].variadic

    def _checked_dtype(self, inputs: Sequence[Spec | None]) -> str | None:
        """Check the inputs' dtypes, and give the one under which kernels are registered."""
        # For each group, the label and dtype of its first input, which the others must match.
        leaders: dict[str | None, tuple[str, str]] = {}
        for position, spec in enumerate(inputs):
            if spec is None:
                continue
            formal = self.definition.input_at(position)
            dtype = dtype_name(spec.dtype)
            if dtype not in formal.dtypes:
                raise DTypeError(
                    f"{self.name}: {self._label(position)} is {spec}, but takes {', '.join(formal.dtypes)}"
                )
            leader, wanted = leaders.setdefault(formal.group, (self._label(position), dtype))
            if formal.group and dtype != wanted:
                raise DTypeError(
                    f"{self.name}: dtypes differ: {self._describe(inputs)}; to match {leader}, "
                    f"cast {self._label(position)} with .astype({wanted!r})"
                )
        principal = leaders.get("T") or next(iter(leaders.values()), None)
        return principal[1] if principal else None

    def _label(self, position: int) -> str:
        """An input's name in an error."""
        formal = self.definition.input_at(position)
        if not formal.variadic:
            return formal.name
        first_variadic = len(self.definition.inputs) - 1
        return f"{formal.name}[{position - first_variadic}]"

    def _describe(self, inputs: Sequence[Spec | None]) -> str:
        """The inputs for an error: the values of static ones, and the dtype and shape of the others."""
        descriptions = []
        for position, spec in enumerate(inputs):
            if spec:
                is_static = self.definition.input_at(position).role == "static"
                descriptions.append(f"{self._label(position)} is {spec.tolist() if is_static else spec}")
        return ", ".join(descriptions)

    def _input_list(self) -> str:
        """What the operator takes, for an error: "2 to 3 inputs (A, B, C)"."""
        formals = self.definition.inputs
        least = sum(not formal.optional for formal in formals)
        if self._is_variadic:
            count = f"{least} or more inputs"
        elif least < len(formals):
            count = f"{least} to {len(formals)} inputs"
        else:
            count = "1 input" if least == 1 else f"{least} inputs"
        return f"{count} ({', '.join(formal.name for formal in formals)})"


def output_keyword(function: Callable[..., Any], count: int | None) -> dict[str, int | None]:
    """`outputs=count`, for a shape function or a decomposition that asks for it."""
    return {"outputs": count} if "outputs" in _parameters(function) else {}


@cache
def _parameters(function: Callable[..., Any]) -> Collection[str]:
    return inspect.signature(function).parameters


def _checked_attributes(definition: OpDefinition, given: dict[str, Any]) -> dict[str, Any]:
    """Every attribute of the definition: those given, checked and converted, and the others' defaults."""
    for name in given:
        if name not in definition.attributes:
            known = [
                *definition.attributes,
                *(formal.name for formal in definition.inputs if formal.optional),
            ]
            raise ArgumentError(
                f"no attribute {name!r}: it takes {', '.join(known) or 'none'}{suggestion(name, known)}"
            )
    attributes = {}
    for name, attribute in definition.attributes.items():
        if name not in given and attribute.default is REQUIRED:
            raise ArgumentError(f"attribute {name!r} is required")
        attributes[name] = attribute.check(name, given[name]) if name in given else attribute.default
    return attributes
