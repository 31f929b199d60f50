"""Which operators ONNX Runtime can run on the CPU, from its own tables of schemas and kernels."""

from collections import defaultdict
from functools import cache

from onnx import defs

from kernelbay import Op
from kernelbay_onnxruntime.library import PROVIDER, native


def why_unsupported(op: Op) -> str | None:
    """Why ONNX Runtime cannot run the operator. Whether it takes the node's dtypes shows when it compiles."""
    opset = op.opset or defs.onnx_opset_version()
    ranges = _kernel_versions().get((op.domain, op.name), [])
    if any(first <= opset <= last for first, last in ranges) or _is_expanded(op, opset):
        return None
    if ranges:
        return f"ONNX Runtime has no kernel for {op.name} in opset {opset}"
    return f"ONNX Runtime has no kernel for {op.name} on the CPU"


@cache
def _kernel_versions() -> dict[tuple[str, str], list[tuple[int, int]]]:
    """By domain and name, the first and the last opset of each of an operator's kernels."""
    versions = defaultdict(list)
    for kernel in native.get_all_opkernel_def():
        if kernel.provider == PROVIDER:
            versions[kernel.domain, kernel.op_name].append(kernel.version_range)
    return dict(versions)


def _is_expanded(op: Op, opset: int) -> bool:
    """Whether ONNX defines the operator as a function, whose body ONNX Runtime runs for want of a kernel."""
    if (op.domain, op.name) not in _operators_with_schemas() or not defs.has(op.name, opset, op.domain):
        return False
    schema = defs.get_schema(op.name, opset, op.domain)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@cache
def _operators_with_schemas() -> set[tuple[str, str]]:
    return {(schema.domain, schema.name) for schema in native.get_all_operator_schema()}
