"""Einsum becomes the transposes, sums and products that the other rules and every backend know."""

from kernelbay.ops.contraction import einsum_steps
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


@rule(node("Einsum", ..., name="einsum"))
def einsum_as_products(emit: EmitValue, einsum: Apply) -> Value | None:
    values = [value for value in einsum.inputs if value is not None]
    for step in einsum_steps(einsum.attributes["equation"], [value.shape for value in values]):
        operands = [values[argument] for argument in step.arguments]
        if step.op == "Diagonal":  # ONNX has no operator for it.
            return None
        if step.op == "Transpose":
            values.append(emit(Op("Transpose", perm=step.axes), *operands))
        elif step.op == "Reshape":
            values.append(emit(Op("Reshape", allowzero=1), *operands, list(step.shape)))
        elif step.op == "ReduceSum":
            values.append(emit(Op("ReduceSum", keepdims=0), *operands, list(step.axes)))
        else:
            values.append(emit(step.op, *operands))
    return values[-1]
