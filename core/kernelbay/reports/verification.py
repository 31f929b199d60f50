"""The fast plan against the reference, tensor by tensor, with its fusions left on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelbay.dispatch.runner import Runner
from kernelbay.execution.watching import watched_by
from kernelbay.graph.interpreter import Interpreter, is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.planning.steps import PlannedStep
from kernelbay.plugins.backend import REFERENCE
from kernelbay.reports.explanation import Explanation, label
from kernelbay.tables import render
from kernelbay.tensors import FLOATS, Spec, dtype_name

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
"""Of a tensor's largest finite value. They leave room for errors that add up from layer to layer."""


class Comparison(NamedTuple):
    nodes: tuple[str, ...]
    kernel: str
    tensor: str
    spec: str
    lowest: float
    highest: float
    mean: float
    not_finite: int
    error: float
    """The largest difference, over the reference's largest value. 1 where only one of them is finite."""
    passed: bool


@dataclass(frozen=True, repr=False)
class Verification:
    comparisons: tuple[Comparison, ...]

    @classmethod
    def of(
        cls,
        runner: Runner,
        graph: Graph,
        values: Mapping[str, Any],
        run_model: Callable[[], Mapping[str, Any]],
        tolerance: float | None,
    ) -> "Verification":
        """A tensor that the graph's reference cannot give is held to the reference of its own step."""
        repeatable = _repeatable_names(runner, graph)
        planned = [name for step in Explanation.of(run_model).steps for name in step.outputs]
        names = [name for name in (*planned, *(info.name for info in graph.outputs)) if name in repeatable]
        expected = Interpreter(runner, graph, REFERENCE).run(values, list(dict.fromkeys(names)))
        comparisons = []

        def check(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> None:
            call, wanted = step.choice.call, [expected.get(name) for name in step.outputs]
            if call.definition.family == "random":
                wanted = []
            elif step.is_nested or any(value is None for value in wanted):
                own = runner.run(call.op, step.on_host(inputs), backend=REFERENCE)
                wanted = list(own) if isinstance(own, tuple) else [own]
            for name, got, right in zip(step.outputs, step.on_host(run()), wanted):
                comparisons.append(_compare(step.nodes, step.choice.chosen.id, name, got, right, tolerance))

        with watched_by(check):
            results = run_model()
        for name, got in results.items():
            if name in expected and name not in planned and isinstance(got, np.ndarray):
                comparisons.append(_compare(("(output)",), "", name, got, expected[name], tolerance))
        return cls(tuple(comparisons))

    @property
    def first_divergence(self) -> Comparison | None:
        return next((found for found in self.comparisons if not found.passed), None)

    @property
    def passed(self) -> bool:
        return self.first_divergence is None

    @property
    def verdict(self) -> str:
        if found := self.first_divergence:
            where = f"node {label(found.nodes)!r} on {found.kernel}" if found.kernel else "the output"
            return f"the first step to diverge is {where}: {found.tensor!r} is off by {found.error:.1e}"
        return f"all {len(self.comparisons)} tensors agree with the reference"

    def as_json(self) -> dict[str, Any]:
        first = self.first_divergence
        tensors = [found._asdict() for found in self.comparisons]
        return {"passed": self.passed, "first_divergence": first and first._asdict(), "tensors": tensors}

    def __str__(self) -> str:
        columns = (
            "node",
            "kernel",
            "tensor",
            "shape",
            "lowest",
            "highest",
            "mean",
            "not finite",
            "error",
            "",
        )
        rows = (
            (
                *(label(found.nodes), found.kernel, found.tensor, found.spec),
                *(f"{number:.4g}" for number in (found.lowest, found.highest, found.mean)),
                *(found.not_finite, f"{found.error:.1e}", "" if found.passed else "DIVERGES"),
            )
            for found in self.comparisons
        )
        return render(self.verdict, columns, rows)

    __repr__ = __str__


def _repeatable_names(runner: Runner, graph: Graph) -> set[str]:
    """The nodes' outputs that no random number goes into."""

    def draws(node: Node) -> bool:
        inner = [node, *(inner for body in node.subgraphs.values() for inner in all_nodes(body))]
        definitions = (
            runner.dispatcher.registry.catalog.resolve(n.op).definition for n in filter(is_tensor_node, inner)
        )
        # Dropout draws only when it is given a training mode.
        return any(found.family == "random" for found in definitions) and (
            node.op.name != "Dropout" or any(node.inputs[2:])
        )

    drawn: set[str | None] = set()
    for node in graph.nodes:
        if draws(node) or not drawn.isdisjoint(node.reads):
            drawn.update(node.outputs)
    return {name for node in graph.nodes for name in node.outputs if name and name not in drawn}


def _compare(
    nodes: tuple[str, ...], kernel: str, name: str, got: Any, right: Any, tolerance: float | None
) -> Comparison:
    described = (nodes, kernel, name, str(Spec.of(got)))
    if got.shape != right.shape or got.dtype.kind in "Oc":
        same = np.array_equal(got, right)
        return Comparison(*described, 0.0, 0.0, 0.0, 0, float(not same), same)
    with np.errstate(all="ignore"):
        ours, theirs = (np.asarray(array, np.float64).ravel() for array in (got, right))
        both = np.isfinite(ours) & np.isfinite(theirs)
        error = np.abs(ours - theirs)[both].max(initial=0) / (np.abs(theirs[both]).max(initial=0) or 1)
        if not np.array_equal(ours[~both], theirs[~both], equal_nan=True):
            error = max(error, 1)
        finite = ours[np.isfinite(ours)]
        statistics = (finite.min(), finite.max(), finite.mean()) if finite.size else (0, 0, 0)
    if (dtype := dtype_name(got.dtype)) in FLOATS:
        passed = error <= (TOLERANCES[dtype] if tolerance is None else tolerance)
    else:
        passed = got.tobytes() == right.tobytes()
    lowest, highest, mean = map(float, statistics)
    return Comparison(*described, lowest, highest, mean, ours.size - finite.size, float(error), bool(passed))
