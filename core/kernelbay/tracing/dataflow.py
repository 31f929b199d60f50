"""A traced graph: values that know their maker and their users, which is what rewriting needs."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kernelbay.ops.call import Call, Operation
from kernelbay.ops.op import Op
from kernelbay.tensors import Array, DType, Shape, Spec
from kernelbay.tracing.specs import is_symbolic


@dataclass(eq=False, repr=False)
class Value:
    """A tensor. Its sizes may be symbolic: compare them freely, but do not convert them to `int`."""

    spec: Spec
    name: str = ""
    key: Hashable = None
    """None unless its elements are known. Two values with equal keys have the same elements."""
    producer: "Apply | None" = None
    """None for an input or a constant."""
    users: "dict[Apply, list[int]]" = field(default_factory=dict)
    """Each apply that reads it, with the positions of the inputs at which it does."""
    exported: bool = False
    """Something outside the trace reads it."""
    widened_from: DType | None = None
    """The dtype to which a constant was rounded, if that is not its own."""
    folded_from: "Apply | None" = None
    """For a weight that was dequantised: the node, which integer kernels would rather do without."""

    @property
    def shape(self) -> Shape:
        """The tensor's shape. A dynamic size is a symbol, which can be compared and computed with."""
        return self.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.spec.dtype

    @property
    def constant(self) -> Array | None:
        """The elements, if they are known and the same in every call."""
        return None if is_symbolic(self.spec) else self.spec.value

    @property
    def number(self) -> Any:
        """The element of a constant that has just one, or None."""
        constant = self.constant
        return constant.item() if constant is not None and constant.size == 1 else None


@dataclass(eq=False, repr=False)
class Apply:
    """An operator applied to values."""

    operation: Operation
    bound: Call
    """The call as it was first checked. Its inputs' specs may have been replaced since: see `call`."""
    inputs: list[Value | None]
    outputs: list[Value]
    position: tuple[int, ...]
    """Sorts into running order. A replacement extends the position of what it replaces."""
    nodes: tuple[str, ...]
    """The names of the model's nodes that it does the work of."""
    replaced: "tuple[Apply, ...]" = ()
    """What a rule made this one out of."""
    op: str = field(init=False)
    """The operator's name, after its domain if it has one."""

    def __post_init__(self) -> None:
        self.op = self.bound.definition.qualified_name  # Every rule asks every apply for it.

    @property
    def attributes(self) -> dict[str, Any]:
        """Every attribute of the operator, with its defaults, in the form of the newest opset."""
        return self.operation.attributes

    def changed(self, **attributes: Any) -> Op:
        """The same operator, with other values for some attributes."""
        definition = self.bound.definition
        return Op(definition.name, domain=definition.domain, **self.attributes | attributes)

    @property
    def call(self) -> Call:
        """The call on the inputs that it has now."""
        return self.bound._replace(inputs=tuple([value.spec if value else None for value in self.inputs]))


class Dataflow:
    """The applies of one trace. A value knows its producer and its users only while this lives."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.applies: dict[Apply, None] = {}
        """An ordered set."""
        self.ever_added: list[Apply] = []
        """Those that have since been dropped too."""
        self._export_names: dict[Value, list[str]] = {}

    def __del__(self) -> None:
        # Values and applies refer to one another, and hold constants. Cutting the links that lead from
        # values frees all of them with the last plan that uses them, and not at some later collection.
        for apply in self.ever_added:
            for value in filter(None, [*apply.inputs, *apply.outputs]):
                value.producer = None
                value.users.clear()

    def in_order(self) -> list[Apply]:
        """The applies in running order."""
        return sorted(self.applies, key=lambda apply: apply.position)

    def add(self, apply: Apply) -> None:
        """Add the apply, and link its inputs and outputs to it."""
        self.applies[apply] = None
        self.ever_added.append(apply)
        for value in apply.outputs:
            value.producer = apply
        for position, operand in enumerate(apply.inputs):
            if operand:
                operand.users.setdefault(apply, []).append(position)

    def export(self, name: str, value: Value) -> None:
        """Make the value a result of the trace, under `name`."""
        self.outputs[name] = value
        self._export_names.setdefault(value, []).append(name)
        value.exported = True

    def substitute(self, old: Value, new: Value, except_for: Iterable[Apply] = ()) -> None:
        """Make what reads `old` read `new`."""
        spared = set(except_for)
        for user in [user for user in old.users if user not in spared]:
            for position in old.users.pop(user):
                user.inputs[position] = new
                new.users.setdefault(user, []).append(position)
        old.exported = False
        for name in self._export_names.pop(old, ()):
            self.export(name, new)

    def prune(self, suspects: Iterable[Apply | None]) -> None:
        """Drop the suspects whose outputs nothing reads, and then the applies that only they read from."""
        pending = list(suspects)
        while pending:
            apply = pending.pop()
            if apply in self.applies and not any(value.users or value.exported for value in apply.outputs):
                del self.applies[apply]
                for value in filter(None, apply.inputs):
                    value.users.pop(apply, None)
                    pending.append(value.producer)
