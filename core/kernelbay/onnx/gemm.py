"""Since opset 29, Gemm's A may have any rank. Kernels keep to matrices, so the batch is folded into rows."""

from typing import Any

from kernelbay.graph.ir import Node
from kernelbay.onnx.lowering import Emitter
from kernelbay.onnx.microsoft import matmul_operand

ANY_RANK_OPSET = 29


def may_be_batched(node: Node, emit: Emitter) -> bool:
    is_new = (node.op.name, node.op.domain) == ("Gemm", "") and (node.op.opset or 0) >= ANY_RANK_OPSET
    return is_new and bool(node.inputs) and emit.rank(node.inputs[0]) != 2


def batched_gemm(emit: Emitter, a: str, b: str, c: str | None = None, *, transA: int = 0, **rest: Any) -> str:
    a = matmul_operand(emit, a, transA)
    columns = emit("Gather", emit("Shape", b), [0 if rest.get("transB") else 1])
    shape = emit("Concat", emit("Shape", a, end=-1), columns, axis=0)
    if c and emit.rank(c) not in (0, 1):
        c = emit("Flatten", emit("Expand", c, shape), axis=-1)
    return emit("Reshape", emit("Gemm", emit("Flatten", a, axis=-1), b, c, **rest), shape, allowzero=1)
