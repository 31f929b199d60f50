"""If, Loop, Scan and SequenceMap: the operators that run a subgraph, which is called their body.

Loop and Scan hand some values from each step to the next: the state. The body's other outputs are the scan
outputs, which are stacked along a new axis with one entry for each step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelbay.errors import DTypeError, KernelbayError, ModelError, ShapeError
from kernelbay.graph.dry_run import placeholder
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.turns import Bodies, Turns, stacked
from kernelbay.ops.shapes import normal_axis
from kernelbay.tensors import Array, Spec

_NO_LIMIT = 2**63 - 1


def _if(node: Node, inputs: list[Any], bodies: Bodies) -> list[Any]:
    condition = single(inputs[0] if inputs else None, "cond")
    branch = "then_branch" if condition else "else_branch"
    _checked_body(node, branch, inputs=0, outputs=len(node.outputs))
    return bodies.run(branch, ())


def _loop(node: Node, inputs: list[Any], bodies: Bodies) -> list[Any]:
    limit = inputs[0] if inputs else None
    condition = inputs[1] if len(inputs) > 1 and inputs[1] is not None else np.array(True)
    state = inputs[2:]
    carried = len(state)
    # The body takes the step's number and the condition before the state, and gives the next condition first.
    body = _checked_body(node, "body", inputs=2 + carried, outputs=1 + max(carried, len(node.outputs)))
    # Some exporters declare the step's number as a list of one, and their bodies count on that.
    counter_shape = (1,) * len(body.inputs[0].shape or ())
    end = _NO_LIMIT if limit is None else single(limit, "M")
    turns = Turns(bodies, [condition, *state], has_condition=True)
    while turns.count < end and single(turns.state[0], "cond"):
        counters = np.arange(turns.count, min(turns.count + turns.block_size, end), dtype=np.int64)
        turns.advance(len(counters), before=[counters.reshape(-1, *counter_shape)])
    declared = body.outputs[1 + carried :]
    if turns.count:
        return turns.state[1:] + turns.stacks(declared)
    first_inputs = [np.zeros(counter_shape, np.int64), np.ones_like(condition), *state]
    return state + _stacks_of_no_steps(declared, bodies, first_inputs)


def _scan(node: Node, inputs: list[Any], bodies: Bodies) -> list[Any]:
    if node.op.opset is not None and node.op.opset < 9:
        return _scan_batches(node, inputs, bodies)
    return _scan_once(node, inputs, bodies, node.op.attributes.get("scan_input_directions"))


def _scan_once(node: Node, inputs: list[Any], bodies: Bodies, directions: Sequence[int] | None) -> list[Any]:
    attributes = node.op.attributes
    carried = _carried_by_scan(node, inputs)
    body = _checked_body(node, "body", inputs=len(inputs), outputs=max(carried, len(node.outputs)))
    state = inputs[:carried]
    sources = _steps_first(inputs[carried:], attributes.get("scan_input_axes"), directions)
    length = len(sources[0])
    turns = Turns(bodies, state, has_condition=False)
    while turns.count < length:
        end = min(turns.count + turns.block_size, length)
        turns.advance(end - turns.count, after=[source[turns.count : end] for source in sources])
    declared = body.outputs[carried:]
    if length:
        stacks = turns.stacks(declared)
    else:
        slices = [placeholder(source.shape[1:], source.dtype) for source in sources]
        stacks = _stacks_of_no_steps(declared, bodies, state + slices)
    axes = _one_each(attributes.get("scan_output_axes"), stacks)
    output_directions = _one_each(attributes.get("scan_output_directions"), stacks)
    outputs = []
    for stack, axis, backwards in zip(stacks, axes, output_directions):
        ordered = stack[::-1] if backwards else stack
        outputs.append(_moved(ordered, 0, normal_axis(axis, stack.ndim, "scan output axis")))
    return turns.state + outputs


def _steps_first(
    tensors: list[Array], axes: Sequence[int] | None, directions: Sequence[int] | None
) -> list[Array]:
    """Scan's inputs, each with a first axis that goes through row-major steps in order."""
    sources = []
    for tensor, axis, backwards in zip(tensors, _one_each(axes, tensors), _one_each(directions, tensors)):
        source = np.ascontiguousarray(_moved(tensor, normal_axis(axis, tensor.ndim, "scan axis"), 0))
        sources.append(source[::-1] if backwards else source)
    lengths = [len(source) for source in sources]
    if len(set(lengths)) > 1:
        raise ShapeError(f"the scanned inputs differ in length: {lengths}")
    return sources


def _moved(tensor: Array, source: int, destination: int) -> Array:
    """As `np.moveaxis`, which takes as long as several steps even if the axis stays where it is."""
    return tensor if source == destination else np.moveaxis(tensor, source, destination)


def _scan_batches(node: Node, inputs: list[Any], bodies: Bodies) -> list[Any]:
    """Scan in opset 8, where every tensor has a batch axis and each batch entry has its own length."""
    lengths, *tensors = inputs
    carried = _carried_by_scan(node, tensors)
    batch_size, longest = tensors[carried].shape[:2]

    def scan_entry(entry: list[Array], length: int) -> list[Array]:
        shortened = entry[:carried] + [x[:length] for x in entry[carried:]]
        results = _scan_once(node, shortened, bodies, node.op.attributes.get("directions"))
        padded = [np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in results[carried:]]
        return results[:carried] + padded

    if batch_size == 0:
        results = scan_entry([placeholder(x.shape[1:], x.dtype) for x in tensors], length=0)
        return [np.empty((0, *y.shape), y.dtype) for y in results]
    rows = [
        scan_entry([x[entry, ...] for x in tensors], longest if lengths is None else int(lengths[entry]))
        for entry in range(batch_size)
    ]
    return stacked(rows, node.subgraphs["body"].outputs)


def _sequence_map(node: Node, inputs: list[Any], bodies: Bodies) -> list[Any]:
    body = _checked_body(node, "body", inputs=len(inputs), outputs=len(node.outputs))
    if not inputs or not isinstance(inputs[0], list):
        raise DTypeError("the first input must be a sequence")
    lengths = [len(value) for value in inputs if isinstance(value, list)]
    if len(set(lengths)) > 1:
        raise ShapeError(f"the sequences differ in length: {lengths}")
    rows = [
        bodies.run("body", [value[step] if isinstance(value, list) else value for value in inputs])
        for step in range(lengths[0])
    ]
    return [[row[position] for row in rows] for position in range(len(body.outputs))]


def single(value: object, name: str) -> int:
    """The one element of an integer or boolean tensor. `name` names it in errors."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biu":
        got = Spec.of(value) if isinstance(value, np.ndarray) else type(value).__name__
        raise DTypeError(f"{name} must be an integer or boolean tensor, got {got}")
    if value.size != 1:
        raise ShapeError(f"{name} must have one element, got {Spec.of(value)}")
    return int(value.item())


def _checked_body(node: Node, key: str, *, inputs: int, outputs: int) -> Graph:
    """The subgraph in the attribute `key`, which will be given `inputs` values and must give `outputs`."""
    if key not in node.subgraphs:
        raise ModelError(f"the attribute {key!r} must hold a graph")
    body = node.subgraphs[key]
    unfed = [value for value in body.inputs[inputs:] if value.name not in body.constants]
    if len(body.inputs) < inputs or unfed or len(body.outputs) < outputs:
        raise ModelError(
            f"{key} has {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
            f"and the node needs {inputs} and {outputs}"
        )
    return body


def _carried_by_scan(node: Node, inputs: list[Any]) -> int:
    """How many of Scan's inputs are state. The scanned ones follow them."""
    scanned: int = node.op.attributes.get("num_scan_inputs", 0)
    if not 1 <= scanned <= len(inputs):
        raise ModelError(f"num_scan_inputs takes 1 to {len(inputs)}, got {scanned}")
    return len(inputs) - scanned


def _one_each(given: Sequence[int] | None, tensors: Sequence[Array]) -> Sequence[int]:
    """An attribute that has an axis or a direction for each tensor, and is all zeros by default."""
    if given and len(given) != len(tensors):
        raise ModelError(f"{len(given)} axes or directions are given for {len(tensors)} tensors")
    return given or [0] * len(tensors)


def _stacks_of_no_steps(
    declared: Sequence[ValueInfo], bodies: Bodies, first_inputs: list[Any]
) -> list[Array]:
    """The scan outputs of a body that never ran: empty, with the type and shape that a step would give."""
    if not all(map(_is_fully_declared, declared)):
        try:
            results = bodies.dry_run("body", first_inputs)[-len(declared) :]
        except KernelbayError:  # no step is possible on these inputs, so only the declarations are left
            results = []
        if results and all(isinstance(y, np.ndarray) for y in results):
            return [np.empty((0, *y.shape), y.dtype) for y in results]
    stacks = []
    for info in declared:
        sizes = [size if isinstance(size, int) else 0 for size in info.shape or ()]
        stacks.append(np.empty((0, *sizes), np.float32 if info.dtype is None else info.dtype))
    return stacks


def _is_fully_declared(info: ValueInfo) -> bool:
    if info.dtype is None or info.shape is None:
        return False
    return all(isinstance(size, int) for size in info.shape)


CONTROL_FLOW: dict[str, Callable[[Node, list[Any], Bodies], list[Any]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
