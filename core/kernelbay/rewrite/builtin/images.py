"""The normalisations of images, as arithmetic that works in any layout and that other rules can fuse.

BatchNorm:               x · s + (bias - mean · s),  where s = scale / sqrt(variance + ε)
GroupNorm, InstanceNorm: d · scale / sqrt(mean(d²) + ε) + bias,  where d = x - mean(x) over a group
"""

from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.rewrite.builtin.identities import reshaped
from kernelbay.rewrite.patterns import constant, node
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value


def _along_channels(emit: Emit, values: Value, x: Value) -> Any:
    return emit("Reshape", values, [-1, *[1] * (x.ndim - 2)])


def _is_wide(x: Value) -> bool:
    """In half precision, each part of the arithmetic would be rounded."""
    return x.dtype.itemsize >= 4


@rule(node("BatchNormalization", "x", *map(constant, ("scale", "bias", "mean", "variance")), name="norm"))
def batch_norm(
    emit: Emit, x: Value, norm: Apply, scale: Value, bias: Value, mean: Value, variance: Value
) -> Any:
    if norm.attributes["training_mode"] or not _is_wide(x):
        return None
    factor = emit("Div", scale, emit("Sqrt", emit("Add", variance, norm.attributes["epsilon"])))
    shift = emit("Sub", bias, emit("Mul", mean, factor))
    return emit("Add", emit("Mul", x, _along_channels(emit, factor, x)), _along_channels(emit, shift, x))


def _by_group(emit: Emit, x: Value, groups: int, scale: Value, bias: Value, epsilon: float) -> Any:
    if not _is_wide(x) or x.ndim < 3 or not x.spec.size:
        return None
    space, members = list(range(2, x.ndim)), x.shape[1] // groups

    def group_mean(values: Value) -> Any:
        """For each channel, the mean of its group."""
        means = emit("ReduceMean", values, space)
        if members == 1:
            return means
        grouped = reshaped(emit, means, (x.shape[0], groups, members))
        return reshaped(
            emit, emit("Expand", emit("ReduceMean", grouped, [2]), list(grouped.shape)), means.shape
        )

    deviations = emit("Sub", x, group_mean(x))
    variance = group_mean(emit("Mul", deviations, deviations))
    factor = emit("Div", _along_channels(emit, scale, x), emit("Sqrt", emit("Add", variance, epsilon)))
    return emit("Add", emit("Mul", deviations, factor), _along_channels(emit, bias, x))


@rule(
    node(
        "Reshape", node("InstanceNormalization", node("Reshape", "x", ...), "scale", "bias", name="norm"), ...
    )
)
def grouped_instance_norm(emit: Emit, x: Value, scale: Value, bias: Value, norm: Apply) -> Any:
    """How PyTorch writes GroupNorm."""
    batch, groups = norm.outputs[0].shape[:2]
    if x.ndim < 3 or x.shape[0] != batch or x.shape[1] % groups:
        return None
    repeated = [groups, x.shape[1] // groups]
    scale, bias = (emit("Expand", emit("Reshape", values, [-1, 1]), repeated) for values in (scale, bias))
    return _by_group(emit, x, groups, scale, bias, norm.attributes["epsilon"])


@rule(node(("GroupNormalization", "InstanceNormalization"), "x", "scale", "bias", name="norm"))
def group_norm(emit: Emit, x: Value, scale: Value, bias: Value, norm: Apply) -> Any:
    groups = norm.attributes.get("num_groups", x.shape[1])
    return _by_group(emit, x, groups, scale, bias, norm.attributes["epsilon"])
