"""If, Loop, Scan and SequenceMap: the operators that run a subgraph."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from kernelbay.errors import DTypeError, ModelError, ShapeError
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.ops.shapes import normal_axis
from kernelbay.tensors import Array, Spec

RunBody: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs the subgraph in the named attribute on inputs, by position."""


def _if(node: Node, inputs: list[Any], run: RunBody) -> list[Any]:
    branch = "then_branch" if single(inputs[0] if inputs else None, "cond") else "else_branch"
    _body(node, branch, inputs=0)
    return run(branch, ())


def _loop(node: Node, inputs: list[Any], run: RunBody) -> list[Any]:
    limit, given_condition, *state = inputs + [None] * (2 - len(inputs))
    carried = len(state)
    body = _body(node, "body", inputs=2 + carried, extra_outputs=1, least_outputs=carried)
    condition = np.array(True) if given_condition is None else given_condition
    # Some exporters declare the counter as a list of one, and their bodies count on that.
    counter_shape = (1,) * len(body.inputs[0].shape or ())
    rows = []
    for step in count() if limit is None else range(single(limit, "M")):
        if not single(condition, "cond"):
            break
        condition, *results = run("body", [np.full(counter_shape, step, np.int64), condition, *state])
        state = results[:carried]
        rows.append(results[carried:])
    scanned = body.outputs[1 + carried :]
    return [*state, *(_stacked([row[k] for row in rows], info) for k, info in enumerate(scanned))]


def _scan(node: Node, inputs: list[Any], run: RunBody) -> list[Any]:
    attributes = node.op.attributes
    if node.op.opset is not None and node.op.opset < 9:
        return _scan_batches(node, inputs, run)
    return _scan_once(node, inputs, run, attributes.get("scan_input_directions"))


def _scan_once(node: Node, inputs: list[Any], run: RunBody, directions: Sequence[int] | None) -> list[Any]:
    attributes, carried = node.op.attributes, _carried_by_scan(node, inputs)
    body = _body(node, "body", inputs=len(inputs), least_outputs=carried)
    state, sources, scanned = inputs[:carried], inputs[carried:], body.outputs[carried:]
    sources = [
        np.moveaxis(source, normal_axis(axis, source.ndim, "scan axis"), 0)[:: -1 if backwards else 1]
        for source, axis, backwards in zip(
            sources, _one_each(attributes.get("scan_input_axes"), sources), _one_each(directions, sources)
        )
    ]
    if len({len(source) for source in sources}) > 1:
        raise ShapeError(f"the scanned inputs differ in length: {[len(source) for source in sources]}")
    rows = []
    for step in range(len(sources[0])):
        results = run("body", [*state, *(source[step, ...] for source in sources)])
        state = results[:carried]
        rows.append(results[carried:])
    axes = _one_each(attributes.get("scan_output_axes"), scanned)
    outputs = []
    for k, backwards in enumerate(_one_each(attributes.get("scan_output_directions"), scanned)):
        stack = _stacked([row[k] for row in rows][:: -1 if backwards else 1], scanned[k])
        outputs.append(np.moveaxis(stack, 0, normal_axis(axes[k], stack.ndim, "scan output axis")))
    return [*state, *outputs]


def _scan_batches(node: Node, inputs: list[Any], run: RunBody) -> list[Any]:
    """Opset 8, where every tensor has a batch axis and each batch entry has its own length."""
    lengths, *inputs = inputs
    carried = _carried_by_scan(node, inputs)
    batches, longest = inputs[carried].shape[:2]
    rows = []
    for batch in range(batches):
        length = longest if lengths is None else int(lengths[batch])
        own = [x[batch, ...] for x in inputs[:carried]] + [x[batch, :length] for x in inputs[carried:]]
        results = _scan_once(node, own, run, node.op.attributes.get("directions"))
        padded = [np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in results[carried:]]
        rows.append(results[:carried] + padded)
    return [_stacked([row[k] for row in rows], info) for k, info in enumerate(node.subgraphs["body"].outputs)]


def _sequence_map(node: Node, inputs: list[Any], run: RunBody) -> list[Any]:
    body = _body(node, "body", inputs=len(inputs))
    if not inputs or not isinstance(inputs[0], list):
        raise DTypeError("the first input must be a sequence")
    lengths = [len(value) for value in inputs if isinstance(value, list)]
    if len(set(lengths)) > 1:
        raise ShapeError(f"the sequences differ in length: {lengths}")
    rows = [
        run("body", [value[step] if isinstance(value, list) else value for value in inputs])
        for step in range(lengths[0])
    ]
    return [[row[k] for row in rows] for k in range(len(body.outputs))]


def single(value: Any, name: str) -> Any:
    """The one element of a tensor, as a Python value."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biu":
        got = Spec.of(value) if isinstance(value, np.ndarray) else type(value).__name__
        raise DTypeError(f"{name} must be an integer or boolean tensor, got {got}")
    if value.size != 1:
        raise ShapeError(f"{name} must have one element, got {Spec.of(value)}")
    return value.item()


def _body(node: Node, key: str, *, inputs: int, extra_outputs: int = 0, least_outputs: int = 0) -> Graph:
    if key not in node.subgraphs:
        raise ModelError(f"the attribute {key!r} must hold a graph")
    body = node.subgraphs[key]
    unfed = [value for value in body.inputs[inputs:] if value.name not in body.constants]
    outputs = extra_outputs + max(least_outputs, len(node.outputs))
    if len(body.inputs) < inputs or unfed or len(body.outputs) < outputs:
        raise ModelError(
            f"{key} has {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
            f"and the node needs {inputs} and {outputs}"
        )
    return body


def _carried_by_scan(node: Node, inputs: list[Any]) -> int:
    scanned: int = node.op.attributes.get("num_scan_inputs", 0)
    if not 1 <= scanned <= len(inputs):
        raise ModelError(f"num_scan_inputs takes 1 to {len(inputs)}, got {scanned}")
    return len(inputs) - scanned


def _one_each(given: Sequence[int] | None, items: Sequence[Any]) -> Sequence[int]:
    if given and len(given) != len(items):
        raise ModelError(f"{len(given)} axes or directions are given for {len(items)} tensors")
    return given or [0] * len(items)


def _stacked(steps: list[Array], declared: ValueInfo) -> Array:
    if not steps:  # the body never ran, so only its declaration tells the shape
        sizes = (size if isinstance(size, int) else 0 for size in declared.shape or ())
        return np.empty((0, *sizes), np.float32 if declared.dtype is None else declared.dtype)
    if len({step.shape for step in steps}) > 1:
        raise ShapeError(f"the output {declared.name!r} changes its shape between iterations")
    return np.stack(steps)


CONTROL_FLOW: dict[str, Callable[[Node, list[Any], RunBody], list[Any]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
