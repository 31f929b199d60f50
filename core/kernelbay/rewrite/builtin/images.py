"""These rules turn the normalisations of images into forms that fuse and work in any layout.

BatchNorm is arithmetic: x · s + (bias - mean · s), where s = scale / sqrt(variance + ε).
GroupNorm and InstanceNorm become a FusedGroupNorm, which takes in a further scale, bias and activation.
"""

from math import inf
from typing import Any

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.convolutions import activation_after, by_channel, ending
from kernelbay.rewrite.patterns import constant, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


def _along_channels(emit: EmitValue, values: Value, x: Value) -> Value:
    return emit("Reshape", values, [-1] + [1] * (x.ndim - 2))


def _is_wide(x: Value) -> bool:
    """In half precision, each part of the arithmetic would be rounded."""
    return x.dtype.itemsize >= 4


@rule(
    node(
        "BatchNormalization",
        "x",
        constant("scale"),
        constant("bias"),
        constant("mean"),
        constant("variance"),
        name="norm",
    )
)
def batch_norm(
    emit: EmitValue, x: Value, norm: Apply, scale: Value, bias: Value, mean: Value, variance: Value
) -> Value | None:
    if norm.attributes["training_mode"] or not _is_wide(x):
        return None
    factor = emit("Div", scale, emit("Sqrt", emit("Add", variance, norm.attributes["epsilon"])))
    shift = emit("Sub", bias, emit("Mul", mean, factor))
    scaled = emit("Mul", x, _along_channels(emit, factor, x))
    return emit("Add", scaled, _along_channels(emit, shift, x))


def _fused_norm(**attributes: Any) -> Op:
    return Op("FusedGroupNorm", domain=DOMAIN, **attributes)


def _by_group(
    emit: EmitValue, x: Value, groups: int, scale: Value, bias: Value, epsilon: float
) -> Value | None:
    if not _is_wide(x) or x.ndim < 3 or not x.spec.size:
        return None
    return emit(_fused_norm(num_groups=int(groups), epsilon=epsilon), x, scale, bias)


@rule(
    node(
        "Reshape", node("InstanceNormalization", node("Reshape", "x", ...), "scale", "bias", name="norm"), ...
    )
)
def grouped_instance_norm(emit: EmitValue, x: Value, scale: Value, bias: Value, norm: Apply) -> Value | None:
    """PyTorch writes GroupNorm as an InstanceNorm of a tensor whose channels are the groups."""
    batch, groups = norm.outputs[0].shape[:2]
    if x.ndim < 3 or x.shape[0] != batch or x.shape[1] % groups:
        return None
    for_each_channel = [groups, x.shape[1] // groups]

    def spread(values: Value) -> Value:
        return emit("Reshape", emit("Expand", emit("Reshape", values, [-1, 1]), for_each_channel), [-1])

    return _by_group(emit, x, groups, spread(scale), spread(bias), norm.attributes["epsilon"])


@rule(node(("GroupNormalization", "InstanceNormalization"), "x", "scale", "bias", name="norm"))
def group_norm(emit: EmitValue, x: Value, scale: Value, bias: Value, norm: Apply) -> Value | None:
    groups = norm.attributes.get("num_groups", x.shape[1])
    return _by_group(emit, x, groups, scale, bias, norm.attributes["epsilon"])


_NORM_WITH_CONSTANTS = node("kernelbay.FusedGroupNorm", "x", constant("scale"), constant("bias"), name="norm")


@rule(node(("Mul", "Add"), _NORM_WITH_CONSTANTS, constant("term"), name="last"))
def group_norm_affine(
    emit: EmitValue, x: Value, scale: Value, bias: Value, norm: Apply, last: Apply, term: Value
) -> Value | None:
    entries = by_channel(emit, term, norm.outputs[0])
    if entries is None or norm.attributes["activation"]:
        return None
    if last.op == "Add":
        return emit(norm.changed(), x, scale, emit("Add", bias, entries))
    return emit(norm.changed(), x, emit("Mul", scale, entries), emit("Mul", bias, entries))


@rule(activation_after(node("kernelbay.FusedGroupNorm", ..., name="norm")))
def group_norm_activation(
    emit: EmitValue, norm: Apply, last: Apply, low: float = -inf, high: float = inf
) -> Value | None:
    attributes = ending(last, low, high)
    if attributes is None or norm.attributes["activation"]:
        return None
    return emit(norm.changed(**attributes), *norm.inputs)
