"""Rules that release 0.1.0 planned with. They now run only where pins name the steps that they make.

GroupNorm, InstanceNorm: d · scale / sqrt(mean(d²) + ε) + bias,  where d = x - mean(x) over a group

Those steps are named by their order here, which therefore must not change.
"""

from kernelbay.rewrite.builtin import images
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


def _group_mean(emit: EmitValue, values: Value, groups: int) -> Value:
    """For each channel, the mean of its group."""
    batch, channels = values.shape[:2]
    means = emit("ReduceMean", values, list(range(2, values.ndim)))
    if channels == groups:
        return means
    shape = [batch, groups, channels // groups]
    of_groups = emit("ReduceMean", emit("Reshape", means, shape), [2])
    return emit("Reshape", emit("Expand", of_groups, shape), list(means.shape))


def _in_parts(
    emit: EmitValue, x: Value, groups: int, scale: Value, bias: Value, epsilon: float
) -> Value | None:
    if x.dtype.itemsize < 4 or x.ndim < 3 or not x.spec.size:
        return None
    along_channels = [-1] + [1] * (x.ndim - 2)
    deviations = emit("Sub", x, _group_mean(emit, x, groups))
    variance = _group_mean(emit, emit("Mul", deviations, deviations), groups)
    scale = emit("Reshape", scale, along_channels)
    factor = emit("Div", scale, emit("Sqrt", emit("Add", variance, epsilon)))
    return emit("Add", emit("Mul", deviations, factor), emit("Reshape", bias, along_channels))


@rule(images.grouped_instance_norm.pattern)
def grouped_instance_norm_in_parts(
    emit: EmitValue, x: Value, scale: Value, bias: Value, norm: Apply
) -> Value | None:
    batch, groups = norm.outputs[0].shape[:2]
    if x.ndim < 3 or x.shape[0] != batch or x.shape[1] % groups:
        return None
    for_each_channel = [groups, x.shape[1] // groups]
    scale = emit("Expand", emit("Reshape", scale, [-1, 1]), for_each_channel)
    bias = emit("Expand", emit("Reshape", bias, [-1, 1]), for_each_channel)
    return _in_parts(emit, x, groups, scale, bias, norm.attributes["epsilon"])


@rule(images.group_norm.pattern)
def group_norm_in_parts(emit: EmitValue, x: Value, scale: Value, bias: Value, norm: Apply) -> Value | None:
    groups = norm.attributes.get("num_groups", x.shape[1])
    return _in_parts(emit, x, groups, scale, bias, norm.attributes["epsilon"])


RETIRED_RULES = (grouped_instance_norm_in_parts, group_norm_in_parts)
