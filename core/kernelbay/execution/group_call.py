"""Running a group: on its compiler, or else on the plans that the other backends make of its own body."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from kernelbay.bounded import remember
from kernelbay.dispatch.choice import Basis, Candidate, Choice
from kernelbay.errors import KernelbayError, KernelbayWarning, KernelError, at_node
from kernelbay.execution.compiled_groups import CompiledGroup, compile_group, key_of, type_of
from kernelbay.execution.resources import Resources
from kernelbay.execution.watching import current_watcher, watched_by
from kernelbay.graph.groups import ON_TRIAL, WRITTEN, Group, facts_of
from kernelbay.graph.interpreter import Evaluator
from kernelbay.graph.ir import Node, ValueInfo
from kernelbay.groups.verdicts import OWN_PLAN, Verdicts, call_of
from kernelbay.ops.call import Call
from kernelbay.planning.steps import PlannedStep
from kernelbay.plugins.registry import group_entry
from kernelbay.tensors import Array

if TYPE_CHECKING:
    from kernelbay.records.results import Measurement

_MOST_DECISIONS = 256

GroupVisitor: TypeAlias = Callable[["GroupCall", Sequence[Any]], tuple[Any, ...]]
"""Called in a watched run with each group and its inputs, in place of running it. It gives the outputs."""

current_visitor: ContextVar[GroupVisitor | None] = ContextVar("group visitor", default=None)


class Surroundings(NamedTuple):
    """What a group needs to know of the graph that it is in."""

    constants: Mapping[str, Array]
    """Those that the group reads."""
    declared: Mapping[str, ValueInfo]
    """The model's inputs, whose feeds have been checked. There are none in a body."""
    is_nested: bool
    is_whole_model: bool


class GroupCall:
    """One group of a model, compiled when it first runs. Threads share it.

    `own` runs its own body. Each method takes the values of the names in `inputs`.
    """

    def __init__(
        self, resources: Resources, node: Node, surroundings: Surroundings, own: Evaluator | None
    ) -> None:
        self.node = node
        self.facts = facts_of(node)
        self.own = own
        self.constants = surroundings.constants
        self.inputs = [name for name in node.captures if name not in surroundings.constants]
        self.outputs = tuple(info.name for info in node.subgraphs[WRITTEN].outputs)
        self.offered = resources.dispatcher.registry.compilers[self.facts.compiler]
        chooser = resources.planning.chooser
        self.is_pinned = chooser.pins.kernels.get(self.outputs[0]) == self.facts.compiler
        self.verdicts = Verdicts(resources.dispatcher.records, chooser.accelerator or OWN_PLAN.device)
        self._resources = resources
        self._surroundings = surroundings
        self._compiled: dict[tuple[ValueInfo, ...], CompiledGroup | str] = {}
        """By the types of the inputs: the compiler's function, or why there is none."""
        self._decisions: dict[Hashable, CompiledGroup | None] = {}

    def run(self, *inputs: Any) -> tuple[Any, ...]:
        compiled = self.decision(inputs)
        return self.run_own(inputs) if compiled is None else self._run_compiled(compiled, inputs)

    def run_watched(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """As `run`, but as one step for the run's watcher, if it has one. An own plan shows its own steps."""
        if visitor := current_visitor.get():
            return visitor(self, inputs)
        watcher = current_watcher.get()
        compiled = self.decision(inputs)
        if watcher is None or compiled is None:
            return self.run(*inputs)
        results: list[Any] = []

        def run() -> list[Any]:
            results[:] = self._run_compiled(compiled, inputs)
            return results

        values = {**self.constants, **dict(zip(self.inputs, inputs))}
        watcher(self._step(compiled, inputs), [values[name] for name in self.node.captures], run)
        return tuple(results)

    def run_own(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        assert self.own is not None, "a group without a body of its own runs on its compiler, or raises"
        return tuple(self.own.run(dict(zip(self.inputs, inputs))).values())

    def decision(self, inputs: Sequence[Any]) -> CompiledGroup | None:
        """The compiled group if that is to run on these inputs, or None for the own plan."""
        key = (self._resources.dispatcher.generation, key_of(inputs))
        try:
            return self._decisions[key]
        except KeyError:
            return remember(self._decisions, key, self._decide(inputs), _MOST_DECISIONS)

    def compiled(self, inputs: Sequence[Any]) -> CompiledGroup:
        """The compiler's function for inputs of these types. Raises a `KernelError` if it has none."""
        written = self.node.subgraphs[WRITTEN]
        values = dict(zip(self.inputs, inputs))
        declared = self._surroundings.declared
        types = tuple(type_of(name, values[name], declared) for name in written.outer_names if name in values)
        if types not in self._compiled:
            with self._resources.planning_lock.held():
                if types not in self._compiled:
                    self._compiled[types] = self._compile(types)
        compiled = self._compiled[types]
        if isinstance(compiled, str):
            raise KernelError(compiled)
        return compiled

    def call(self, inputs: Sequence[Any]) -> Call:
        return call_of(self.node, inputs, self._resources.planning.precision)

    def _compile(self, types: tuple[ValueInfo, ...]) -> CompiledGroup | str:
        written = self.node.subgraphs[WRITTEN]
        group = Group(
            nodes=written.nodes,
            inputs=types,
            outputs=written.outputs,
            constants={name: self.constants[name] for name in written.outer_names if name in self.constants},
            is_whole_model=self._surroundings.is_whole_model,
        )
        context = self._resources.dispatcher.context(OWN_PLAN.device)
        try:
            return compile_group(self.offered.compiler, group, context)
        except KernelError as error:  # Only the text is kept, since the error's frames refer to the model.
            return str(error)

    @property
    def _can_go_back(self) -> bool:
        return self.own is not None and not self.is_pinned

    def _decide(self, inputs: Sequence[Any]) -> CompiledGroup | None:
        if self._can_go_back and not self._is_wanted(inputs):
            return None
        try:
            return self.compiled(inputs)
        except KernelError as error:
            if not self._can_go_back:
                raise self._blamed(error) from None
            self._note_going_back(error)
            return None

    def _is_wanted(self, inputs: Sequence[Any]) -> bool:
        if self.verdicts.are_any:
            if self.verdicts.fault(self.facts.digest):
                return False
            if ranking := self.verdicts.ranking(self.call(inputs)):
                return ranking[0].subject == self.facts.compiler
        return self.facts.role != ON_TRIAL

    def _run_compiled(self, compiled: CompiledGroup, inputs: Sequence[Any]) -> tuple[Any, ...]:
        try:
            return compiled.run(dict(zip(self.inputs, inputs)))
        except MemoryError as error:
            raise self._blamed(error) from error
        except KernelError as error:
            if not self._can_go_back:
                raise self._blamed(error) from error.__cause__
            failure = KernelError(str(error))
        # If the inputs are at fault, this raises and names the node. The compiler then keeps the group.
        with watched_by(None):
            results = self.run_own(inputs)
        self._decisions[self._resources.dispatcher.generation, key_of(inputs)] = None
        self._note_going_back(failure)
        return results

    def _blamed(self, error: KernelError | MemoryError) -> KernelbayError:
        if isinstance(error, KernelError):
            error = KernelError(f"{self.facts.compiler} {error}")
        return at_node(error, self.facts.lacking or "Group", self.node.name)

    def _note_going_back(self, error: KernelError) -> None:
        """Keep the reason for `explain`, and warn of it, once for the group."""
        if self.facts.digest not in self._resources.group_notes:
            subject = f"the group of {self.node.name!r}"
            message = f"{subject} runs on the other backends: {self.facts.compiler} {error}"
            self._resources.group_notes[self.facts.digest] = message
            warnings.warn(message, KernelbayWarning, stacklevel=2)

    def _step(self, compiled: CompiledGroup, inputs: Sequence[Any]) -> PlannedStep:
        return PlannedStep(
            nodes=tuple(member.name for member in self.node.subgraphs[WRITTEN].nodes),
            outputs=self.outputs,
            choice=self._choice(self.call(inputs)),
            prepare_seconds=compiled.prepare_seconds,
            can_be_pinned=True,
            is_nested=self._surroundings.is_nested,
            group=self.node,
        )

    def _choice(self, call: Call) -> Choice:
        found: dict[str, Measurement] = {}
        if self._can_go_back:
            found = {measurement.subject: measurement for measurement in self.verdicts.ranking(call)}
        winner = found.get(self.facts.compiler)
        own = found.get(str(OWN_PLAN))
        if self.own is None:
            reason = f"no kernel serves {self.facts.lacking}"
        elif own is not None:
            reason = own.outcome(winner)
        else:
            reason = "another was asked for" if self.is_pinned else "the compiler comes first until a tuning"
        candidates = (
            Candidate(self.offered.entry, measurement=winner),
            Candidate(group_entry(OWN_PLAN), reason, able=self.own is not None, measurement=own),
        )
        basis = Basis(
            kernel=self.facts.compiler if self.is_pinned else None,
            has_backend_order=self.offered.entry.backend in self._resources.dispatcher.backend_order,
        )
        return Choice(call, candidates, basis)
