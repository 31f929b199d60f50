"""These rules turn the normalisations of images into arithmetic, which fuses and works in any layout.

BatchNorm:               x · s + (bias - mean · s),  where s = scale / sqrt(variance + ε)
GroupNorm, InstanceNorm: d · scale / sqrt(mean(d²) + ε) + bias,  where d = x - mean(x) over a group
"""

from kernelbay.rewrite.builtin.identities import reshaped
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


def _by_group(
    emit: EmitValue, x: Value, groups: int, scale: Value, bias: Value, epsilon: float
) -> Value | None:
    if not _is_wide(x) or x.ndim < 3 or not x.spec.size:
        return None
    spatial_axes = list(range(2, x.ndim))
    members = x.shape[1] // groups

    def group_mean(values: Value) -> Value:
        """Give each channel the mean of its group."""
        means = emit("ReduceMean", values, spatial_axes)
        if members == 1:
            return means
        grouped = reshaped(emit, means, (x.shape[0], groups, members))
        repeated = emit("Expand", emit("ReduceMean", grouped, [2]), list(grouped.shape))
        return reshaped(emit, repeated, means.shape)

    deviations = emit("Sub", x, group_mean(x))
    variance = group_mean(emit("Mul", deviations, deviations))
    factor = emit("Div", _along_channels(emit, scale, x), emit("Sqrt", emit("Add", variance, epsilon)))
    return emit("Add", emit("Mul", deviations, factor), _along_channels(emit, bias, x))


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
    scale = emit("Expand", emit("Reshape", scale, [-1, 1]), for_each_channel)
    bias = emit("Expand", emit("Reshape", bias, [-1, 1]), for_each_channel)
    return _by_group(emit, x, groups, scale, bias, norm.attributes["epsilon"])


@rule(node(("GroupNormalization", "InstanceNormalization"), "x", "scale", "bias", name="norm"))
def group_norm(emit: EmitValue, x: Value, scale: Value, bias: Value, norm: Apply) -> Value | None:
    groups = norm.attributes.get("num_groups", x.shape[1])
    return _by_group(emit, x, groups, scale, bias, norm.attributes["epsilon"])
