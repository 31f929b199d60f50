"""The operators that a runtime knows."""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary

from kernelbay.bounded import remember
from kernelbay.errors import DTypeError, UnknownOperatorError, suggestion
from kernelbay.forks import cached_property
from kernelbay.ops.call import Operation
from kernelbay.ops.definition import OpDefinition, qualified
from kernelbay.ops.op import Op

_MOST_OPERATIONS = 4096


class Catalog:
    """The definitions of operators, by their qualified names.

    `borrow(name, domain)` may supply a definition that no plugin has. Iteration leaves those out.
    `more()` gives definitions that are slow to import. It is called only once `definitions` fall short.
    """

    def __init__(
        self,
        definitions: Iterable[OpDefinition],
        borrow: Callable[[str, str], OpDefinition | None] = lambda name, domain: None,
        more: Callable[[], Iterable[OpDefinition]] = tuple,
    ) -> None:
        self._definitions = {definition.qualified_name: definition for definition in definitions}
        self._get_more = more
        self._borrow = borrow
        self._operations: dict[Op | str, Operation] = {}
        self._large_operations: WeakKeyDictionary[Op, Operation] = WeakKeyDictionary()

    def __iter__(self) -> Iterator[OpDefinition]:
        return iter((self._more | self._definitions).values())

    def __contains__(self, qualified_name: str) -> bool:
        return self._get(qualified_name) is not None

    @cached_property
    def _more(self) -> dict[str, OpDefinition]:
        return {definition.qualified_name: definition for definition in self._get_more()}

    def _get(self, qualified_name: str) -> OpDefinition | None:
        if definition := self._definitions.get(qualified_name) or self._more.get(qualified_name):
            return definition
        domain, _, name = qualified_name.rpartition(".")
        return self._borrow(name, domain)

    def add(self, definition: OpDefinition) -> None:
        self._definitions[definition.qualified_name] = definition

    def find(self, name: str, domain: str = "") -> OpDefinition:
        """The definition of this name. Raises `UnknownOperatorError`, with a suggestion."""
        wanted = qualified(domain, name)
        if definition := self._get(wanted):
            return definition
        elsewhere = [known.domain for known in self if known.name == name]
        hint = f"; did you mean Op({name!r}, domain={elsewhere[0]!r})?" if elsewhere else ""
        names = [known.qualified_name for known in self]
        raise UnknownOperatorError(f"no operator {wanted!r}{hint or suggestion(wanted, names)}")

    def resolve(self, op: Op | str) -> Operation:
        """`op` in its current form, with its attributes checked."""
        if not isinstance(op, Op | str):
            raise DTypeError(f"an operator is a name or an Op, got {type(op).__name__}")
        if operation := self._operations.get(op):
            return operation
        if isinstance(op, Op) and self.find(op.name, op.domain).validate:
            # Its attributes hold a model, such as a forest, which must be freed with the node that has it.
            return self._large_operations.get(op) or self._large_operations.setdefault(op, self._resolve(op))
        return remember(self._operations, op, self._resolve(op), _MOST_OPERATIONS)

    def _resolve(self, op: Op | str) -> Operation:
        op = Op(op) if isinstance(op, str) else op
        definition = self.find(op.name, op.domain)
        if op.opset is not None and definition.upgrade:
            op = definition.upgrade(op, op.opset)
            definition = self.find(op.name, op.domain)
        return Operation(definition, op)
