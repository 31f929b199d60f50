"""The fast plan against the reference, tensor by tensor, with its fusions left on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from kernelbay.dispatch.runner import Runner
from kernelbay.execution.reference_runner import ReferenceRunner, own_results, reference_results
from kernelbay.execution.resources import Resources
from kernelbay.execution.watching import watched_by
from kernelbay.graph.groups import OWN, bodies_of, facts_of
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.graph.sequences import tensors_in
from kernelbay.ops.precision import HIGH
from kernelbay.ops.standard.packed import rounds_activations
from kernelbay.planning.steps import PlannedStep
from kernelbay.plugins.backend import REFERENCE
from kernelbay.reports.explanation import Explanation, label
from kernelbay.tables import render
from kernelbay.tensors import FLOATS, Array, Spec, dtype_name

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
"""Of a tensor's largest finite value. They leave room for errors that add up from layer to layer."""
HIGH_TOLERANCE = 1e-2
"""The least tolerance for the results of a "high" kernel, and for all that is computed after them."""
_OWN_ERRORS = 4
"""A group's error may be this many times its own plan's, up to `_MOST_ALLOWED`."""
_MOST_ALLOWED = 0.25
_SCALED_CONVOLUTIONS = ("ScaledConv", "ScaledWinogradConv")
_FROM_QUANTIZE = ("QuantizeRows", *_SCALED_CONVOLUTIONS)
"""A graph that has not been rewritten has these operators only if `Model.quantize` made it."""


class TensorCheck(NamedTuple):
    """One tensor of a run, held to the reference."""

    nodes: tuple[str, ...]
    """The model's names for the nodes of the step that computed it."""
    kernel: str
    """The id of that step's kernel."""
    tensor: str
    """Its name."""
    spec: str
    """Its dtype and shape, as text."""
    lowest: float
    """Its least finite value."""
    highest: float
    """Its greatest finite value."""
    mean: float
    """The mean of its finite values."""
    not_finite: int
    """How many of its elements are NaN or infinite."""
    error: float
    """The largest difference, over the reference's largest value. 1 where only one of them is finite."""
    passed: bool
    """Whether the error is within the tolerance. Integers must be equal."""


@dataclass(frozen=True, repr=False)
class Verification:
    """What `Model.verify` returns. It prints as a table."""

    comparisons: tuple[TensorCheck, ...]
    """One for each tensor that a step computed, in running order."""
    without_reference: tuple[str, ...] = ()
    """The operators that only a backend for groups has. They are compared with themselves, on the reference's
    inputs, which shows only that the steps before them do no harm."""

    @classmethod
    def of(
        cls,
        resources: Resources,
        graph: Graph,
        values: Mapping[str, Any],
        run_model: Callable[[], Mapping[str, Any]],
        tolerance: float | None,
    ) -> "Verification":
        """Run the model beside the reference, which runs the graph as it was written.

        A tensor that only the rewritten graph has is held to the reference of its own step. So is one
        that follows a random number, or an activation that is rounded to int8.
        """
        runner = resources.host_runner
        repeatable = _repeatable_names(runner, graph)
        steps = Explanation.of(run_model).steps
        planned = [name for step in steps for name in step.outputs]
        names = [name for name in (*planned, *(info.name for info in graph.outputs)) if name in repeatable]
        expected = ReferenceRunner(resources, graph).run(values, list(dict.fromkeys(names)))
        comparisons = []
        least = 0.0

        def check(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> None:
            nonlocal least
            if step.choice.chosen.precision == HIGH:
                least = HIGH_TOLERANCE
            call = step.choice.call
            wanted = [expected.get(name) for name in step.outputs]
            if call.definition.family == "random":
                wanted = []
            elif step.is_nested or any(value is None for value in wanted):
                wanted = _own_reference(resources, step, inputs)
            results = step.on_host(run()) if step.group is None else run()
            checks = []
            for name, got, right in zip(step.outputs, results, wanted):
                found = _compare_values(step.nodes, step.choice.chosen.id, name, got, right, tolerance, least)
                if call.name in _SCALED_CONVOLUTIONS and _is_within_a_level(got, right):
                    found = [each._replace(passed=True) for each in found]
                checks += found
            has_own_plan = step.group is not None and OWN in step.group.subgraphs
            if step.group and has_own_plan and tolerance is None and not all(each.passed for each in checks):
                own = own_results(resources, step.group, inputs, graph)
                checks = allowing_for_own_error(
                    checks, largest_error(compare_outputs(step.group, own, wanted, least))
                )
            comparisons.extend(checks)

        with watched_by(check):
            results = run_model()
        for name, got in results.items():
            if name in expected and name not in planned and isinstance(got, np.ndarray):
                comparisons.append(_compare(("(output)",), "", name, got, expected[name], tolerance, least))
        groups = [facts_of(step.group) for step in steps if step.group is not None]
        lacking = dict.fromkeys(facts.lacking for facts in groups if facts.lacking)
        return cls(tuple(comparisons), without_reference=tuple(lacking))

    @property
    def first_divergence(self) -> TensorCheck | None:
        """The first tensor that is outside its tolerance, if any is."""
        return next((found for found in self.comparisons if not found.passed), None)

    @property
    def passed(self) -> bool:
        """Whether every tensor is within its tolerance."""
        return self.first_divergence is None

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if found := self.first_divergence:
            where = f"node {label(found.nodes)!r} on {found.kernel}" if found.kernel else "the output"
            return f"the first step to diverge is {where}: {found.tensor!r} is off by {found.error:.1e}"
        verdict = f"all {len(self.comparisons)} tensors agree with the reference"
        if self.without_reference:
            verdict += f", which borrows {', '.join(self.without_reference)} from the backend that runs it"
        return verdict

    def as_json(self) -> dict[str, Any]:
        """The outcome as plain values."""
        first = self.first_divergence
        tensors = [found._asdict() for found in self.comparisons]
        return {"passed": self.passed, "first_divergence": first and first._asdict(), "tensors": tensors}

    def __str__(self) -> str:
        return render(self.verdict, _COLUMNS, [_row(found) for found in self.comparisons])

    __repr__ = __str__


_COLUMNS = ("node", "kernel", "tensor", "shape", "lowest", "highest", "mean", "not finite", "error", "")


def _row(found: TensorCheck) -> tuple[object, ...]:
    return (
        label(found.nodes),
        found.kernel,
        found.tensor,
        found.spec,
        f"{found.lowest:.4g}",
        f"{found.highest:.4g}",
        f"{found.mean:.4g}",
        found.not_finite,
        f"{found.error:.1e}",
        "" if found.passed else "DIVERGES",
    )


def _is_within_a_level(got: Any, right: Any) -> bool:
    """Whether bytes differ only as a float epilogue's may, where a near tie rounds the other way."""
    if got.dtype != np.uint8 or got.shape != right.shape:
        return False
    return bool(np.abs(got.astype(np.int16) - right).max(initial=0) <= 1)


def _own_reference(resources: Resources, step: PlannedStep, inputs: Sequence[Any]) -> list[Any]:
    """What the reference makes of the step's own inputs."""
    if step.group is not None:
        return reference_results(resources, step.group, dict(zip(step.group.captures, inputs)), constants={})
    results = resources.host_runner.run(step.choice.call.op, step.on_host(inputs), backend=REFERENCE)
    return list(results) if isinstance(results, tuple) else [results]


def _repeatable_names(runner: Runner, graph: Graph) -> set[str]:
    """The nodes' outputs that neither a random number nor an activation rounded to int8 goes into.

    The last bit of an activation can decide its level, so two right runs part ways at the first rounding.
    """

    is_from_quantize = any(node.op.name in _FROM_QUANTIZE for node in all_nodes(graph))

    def rounds(node: Node) -> bool:
        if is_from_quantize and node.op.name in ("QuantizeLinear", *_FROM_QUANTIZE):
            return True
        return node.op.name == "MatMulNBits" and rounds_activations(node.op.attributes)

    def varies(node: Node) -> bool:
        inner = [node, *(inner for body in bodies_of(node).values() for inner in all_nodes(body))]
        definitions = (
            runner.dispatcher.registry.catalog.resolve(n.op).definition for n in filter(is_tensor_node, inner)
        )
        if any(map(rounds, inner)):
            return True
        # Dropout draws only when it is given a training mode.
        return any(found.family == "random" for found in definitions) and (
            node.op.name != "Dropout" or any(node.inputs[2:])
        )

    varying: set[str | None] = set()
    for node in graph.nodes:
        if varies(node) or not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
    return {name for node in graph.nodes for name in node.outputs if name and name not in varying}


def compare_outputs(group: Node, got: Sequence[Any], right: Sequence[Any], least: float) -> list[TensorCheck]:
    """The checks of a group's outputs, at their dtypes' tolerances or at `least`."""
    checks = []
    for name, ours, theirs in zip(filter(None, group.outputs), got, right):
        checks += _compare_values((group.name,), "", name, ours, theirs, tolerance=None, least=least)
    return checks


def largest_error(checks: Sequence[TensorCheck]) -> float:
    return max((check.error for check in checks), default=0.0)


def allowing_for_own_error(checks: Sequence[TensorCheck], own_error: float) -> list[TensorCheck]:
    """A group's checks, with those passed whose error is like that of its own plan.

    In a quantised model, one rounding that falls the other way takes a right answer far from the reference.
    """
    allowed = min(_OWN_ERRORS * own_error, _MOST_ALLOWED)
    return [check._replace(passed=check.passed or 0 < check.error <= allowed) for check in checks]


def _compare_values(
    nodes: tuple[str, ...],
    kernel: str,
    name: str,
    got: Any,
    right: Any,
    tolerance: float | None,
    least: float,
) -> list[TensorCheck]:
    """A check for a tensor, or for each one in a container. One that only one side has fails."""
    pairs = zip_longest(tensors_in(got), tensors_in(right), fillvalue=np.array(None))
    return [_compare(nodes, kernel, name, ours, theirs, tolerance, least) for ours, theirs in pairs]


def _compare(
    nodes: tuple[str, ...],
    kernel: str,
    name: str,
    got: Any,
    right: Any,
    tolerance: float | None,
    least: float,
) -> TensorCheck:
    """Without a `tolerance`, the dtype's own holds, or `least` if that is more."""
    finite = np.zeros(0)
    not_finite = 0
    if got.shape != right.shape or got.dtype.kind in "Oc":  # Text and complex numbers have no order.
        passed = bool(np.array_equal(got, right))
        error = 0.0 if passed else 1.0
    else:
        with np.errstate(all="ignore"):
            ours = np.asarray(got, np.float64).ravel()
            error = _relative_error(ours, np.asarray(right, np.float64).ravel())
        finite = ours[np.isfinite(ours)]
        not_finite = ours.size - finite.size
        dtype = dtype_name(got.dtype)
        if dtype in FLOATS:
            passed = error <= (max(TOLERANCES[dtype], least) if tolerance is None else tolerance)
        else:
            passed = got.tobytes() == right.tobytes()
    with np.errstate(all="ignore"):
        return TensorCheck(
            nodes=nodes,
            kernel=kernel,
            tensor=name,
            spec=str(Spec.of(got)),
            lowest=float(finite.min()) if finite.size else 0.0,
            highest=float(finite.max()) if finite.size else 0.0,
            mean=float(finite.mean()) if finite.size else 0.0,
            not_finite=not_finite,
            error=error,
            passed=passed,
        )


def _relative_error(ours: Array, theirs: Array) -> float:
    both_finite = np.isfinite(ours) & np.isfinite(theirs)
    difference = np.abs(ours - theirs)[both_finite].max(initial=0)
    largest = np.abs(theirs[both_finite]).max(initial=0)
    error = float(difference / largest if largest else difference)
    if not np.array_equal(ours[~both_finite], theirs[~both_finite], equal_nan=True):
        return max(error, 1.0)
    return error
