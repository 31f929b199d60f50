"""Operators that shift and scale their input by its statistics."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, Random, flag, operator
from kernelbay.ops.onnx_types import as_dtype
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcasts_to, normal_axes, normal_axis
from kernelbay.tensors import FLOATS, Shape, Spec, Tensor

_EPSILON = {"epsilon": Attribute("float", 1e-5)}
_STASH_TYPE = {"stash_type": Attribute("int", 1, (1, 10, 11, 16))}  # ONNX's numbers for the float types
_FROM_AXIS = {"axis": Attribute("int", -1), **_EPSILON, **_STASH_TYPE}
_ROWS = [(1,), (7,), (3, 16), (5, 33), (2, 3, 130), (0, 4)]


def _require_broadcast(x: Spec, **others: Spec | None) -> None:
    for name, other in others.items():
        if other and not broadcasts_to(other.shape, x.shape):
            raise ShapeError(f"{name} must broadcast to the shape of X")


def _rms_cases() -> Iterator[Case]:
    yield from (Case(shape, shape[-1:]) for shape in _ROWS)
    yield Case((2, 3, 5), (3, 5), axis=1)
    yield Case((2, 3, 5), (2, 3, 5), axis=-3, epsilon=0.5)
    yield Case((2, 3, 5), (5,), axis=1)
    yield Case((2, 3, 5), (3, 1))
    yield Case((2, 5), ())


def _layer_cases() -> Iterator[Case]:
    yield from _rms_cases()
    yield from (Case(shape, shape[-1:], shape[-1:]) for shape in _ROWS)
    yield from (Case((2, 3, 5), (3, 5), (3, 5), axis=1, outputs=outputs) for outputs in (1, 2, 3))
    yield Case((2, 3, 5), (5,), (2, 1, 5))
    yield Case(Random((3, 24), 100, 108), (24,), (24,))


@operator(
    "LayerNormalization",
    [Input("X", FLOATS), Input("Scale", FLOATS), Input("B", FLOATS, optional=True)],
    attributes=_FROM_AXIS,
    family="reduction",
    cases=_layer_cases,
)
def layer_normalization(
    x: Spec, scale: Spec, bias: Spec | None, *, axis: int, stash_type: int, outputs: int, **_: Any
) -> list[Spec]:
    """(X - mean) / deviation · Scale + B over the axes from `axis` on; also the mean and 1 / deviation."""
    axis = normal_axis(axis, x.ndim)
    _require_broadcast(x, Scale=scale, B=bias)
    if outputs == 1:
        return [x]
    statistic = Spec(x.shape[:axis] + (1,) * (x.ndim - axis), as_dtype(stash_type))
    return [x, statistic, statistic]


@operator(
    "RMSNormalization",
    [Input("X", FLOATS), Input("scale", FLOATS)],
    attributes=_FROM_AXIS,
    family="reduction",
    cases=_rms_cases,
)
def rms_normalization(x: Spec, scale: Spec, *, axis: int, **_: Any) -> Spec:
    """X over its root mean square across the axes from `axis` on, times scale."""
    normal_axis(axis, x.ndim)
    _require_broadcast(x, scale=scale)
    return x


_IMAGES = [(1, 4, 1), (2, 4, 19), (1, 8, 5, 7), (2, 4, 2, 3, 3), (0, 4, 3)]
_SCALE_AND_BIAS = [Input("X", FLOATS), Input("scale", FLOATS), Input("bias", FLOATS)]


def _channels(x: Spec) -> int:
    if x.ndim < 2:
        raise ShapeError("the input needs a batch axis and a channel axis")
    return x.shape[1]


def _require_shape(shape: Shape, meaning: str, **others: Spec) -> None:
    for name, other in others.items():
        if other.shape != shape:
            raise ShapeError(f"{name} must have the shape {list(shape)}: one entry for each {meaning}")


def _batch_case(shape: Shape, each: Shape, **options: Any) -> Case:
    """A case whose four parameters have the shape `each`. The last is a variance, and so positive."""
    return Case(shape, each, each, each, Random(each, 0.5, 2), **options)


def _batch_cases() -> Iterator[Case]:
    yield from (_batch_case(shape, shape[1:2]) for shape in [(3, 5), *_IMAGES])
    yield _batch_case((7,), (1,))
    yield _batch_case((2, 3, 4), (3,), epsilon=0.5)
    yield _batch_case((4, 3, 5), (3,), training_mode=1, momentum=0.75, outputs=3)


def _upgrade_batch(op: Op, opset: int) -> Op:
    """Before opset 14, asking for the statistics meant training."""
    if opset >= 14:
        return op
    attributes = dict(op.attributes)
    if opset < 9 and not attributes.pop("spatial", 1):
        return Op("ElementBatchNormalization", domain="kernelbay", outputs=op.outputs, **attributes)
    attributes.setdefault("training_mode", int(op.outputs not in (None, 1)))
    return Op(op.name, outputs=op.outputs, **attributes)


@operator(
    "BatchNormalization",
    [
        Input("X", FLOATS),
        Input("scale", FLOATS, group="T1"),
        Input("B", FLOATS, group="T1"),
        Input("input_mean", FLOATS, group="T2"),
        Input("input_var", FLOATS, group="T2"),
    ],
    attributes={**_EPSILON, "momentum": Attribute("float", 0.9), "training_mode": flag(0)},
    family="reduction",
    cases=_batch_cases,
    upgrade=_upgrade_batch,
)
def batch_normalization(
    x: Spec, scale: Spec, bias: Spec, mean: Spec, variance: Spec, *, training_mode: int, **_: float
) -> list[Spec]:
    """(X - mean) / deviation · scale + B for each channel, by the given statistics or the batch's.

    Training uses the batch's, and also gives the running mean and variance, then the batch's own.
    """
    channels = 1 if x.ndim == 1 else _channels(x)
    _require_shape((channels,), "channel", scale=scale, B=bias, input_mean=mean, input_var=variance)
    return [x, mean, variance, mean, variance] if training_mode else [x]


def _elements_as_channels(emit: Emit, x: Tensor, *parameters: Tensor, **attributes: Any) -> Tensor:
    flat = [emit(Op("Reshape", shape=[-1]), parameter) for parameter in parameters]
    y = emit(Op("BatchNormalization", **attributes), emit("Flatten", x), *flat)
    return emit(Op("Reshape", allowzero=1), y, emit("Shape", x))


@operator(
    "ElementBatchNormalization",
    batch_normalization.inputs,
    domain="kernelbay",
    attributes={**_EPSILON, "momentum": Attribute("float", 0.9)},
    family="reduction",
    cases=lambda: [_batch_case((2, 3, 5), (3, 5))],
    decompose=_elements_as_channels,
)
def element_batch_normalization(
    x: Spec, scale: Spec, bias: Spec, mean: Spec, variance: Spec, **_: float
) -> Spec:
    """BatchNormalization with spatial=0, before opset 9: each element of a sample has its own statistics."""
    _channels(x)
    _require_shape(x.shape[1:], "element", scale=scale, B=bias, input_mean=mean, input_var=variance)
    return x


@operator(
    "InstanceNormalization",
    [Input("input", FLOATS), Input("scale", FLOATS), Input("B", FLOATS)],
    attributes=_EPSILON,
    family="reduction",
    cases=lambda: [
        *(Case(shape, shape[1:2], shape[1:2]) for shape in _IMAGES),
        Case((2, 3, 4), (3,), (3,), epsilon=0.5),
    ],
)
def instance_normalization(x: Spec, scale: Spec, bias: Spec, *, epsilon: float) -> Spec:
    """(input - mean) / deviation · scale + B, over each channel of each sample."""
    _require_shape((_channels(x),), "channel", scale=scale, B=bias)
    return x


_GROUPS = {"num_groups": Attribute("int"), **_EPSILON}


def _check_groups(x: Spec, num_groups: int) -> None:
    if num_groups < 1 or _channels(x) % num_groups != 0:
        raise ShapeError(f"num_groups {num_groups} must be positive and divide the channels")


def _upgrade_group(op: Op, opset: int) -> Op:
    if opset >= 21:
        return op
    return Op("SharedGroupNormalization", domain="kernelbay", outputs=op.outputs, **op.attributes)


@operator(
    "GroupNormalization",
    _SCALE_AND_BIAS,
    attributes=_GROUPS | _STASH_TYPE,
    family="reduction",
    cases=lambda: (
        Case(shape, shape[1:2], shape[1:2], num_groups=n) for shape in _IMAGES[1:] for n in (1, 2, 4)
    ),
    upgrade=_upgrade_group,
)
def group_normalization(x: Spec, scale: Spec, bias: Spec, *, num_groups: int, **_: Any) -> Spec:
    """(X - mean) / deviation over each group of channels of each sample, then scale and bias by channel."""
    _check_groups(x, num_groups)
    _require_shape(x.shape[1:2], "channel", scale=scale, bias=bias)
    return x


def _shared_by_channels(
    emit: Emit, x: Tensor, *parameters: Tensor, num_groups: int, epsilon: float
) -> Tensor:
    groups = [channel * num_groups // x.shape[1] for channel in range(x.shape[1])]
    spread = [emit(Op("Gather", indices=groups), parameter) for parameter in parameters]
    return emit(Op("GroupNormalization", num_groups=num_groups, epsilon=epsilon), x, *spread)


@operator(
    "SharedGroupNormalization",
    _SCALE_AND_BIAS,
    domain="kernelbay",
    attributes=_GROUPS,
    family="reduction",
    cases=lambda: (Case(shape, (2,), (2,), num_groups=2) for shape in _IMAGES[1:]),
    decompose=_shared_by_channels,
)
def shared_group_normalization(x: Spec, scale: Spec, bias: Spec, *, num_groups: int, epsilon: float) -> Spec:
    """GroupNormalization before opset 21: a group's channels share one scale and bias."""
    _check_groups(x, num_groups)
    _require_shape((num_groups,), "group", scale=scale, bias=bias)
    return x


@operator(
    "LpNormalization",
    [Input("input", FLOATS)],
    attributes={"axis": Attribute("int", -1), "p": Attribute("int", 2, (1, 2))},
    family="reduction",
    cases=lambda: [*(Case(shape) for shape in _ROWS), Case((3, 4, 5), axis=1, p=1), Case([[0, 0], [3, 4]])],
)
def lp_normalization(x: Spec, *, axis: int, p: int) -> Spec:
    """The input over its L1 or L2 norm along an axis; zeros stay zeros."""
    normal_axis(axis, x.ndim)
    return x


@operator(
    "MeanVarianceNormalization",
    [Input("X", FLOATS)],
    attributes={"axes": Attribute("ints", (0, 2, 3)), "epsilon": Attribute("float", 1e-9)},
    family="reduction",
    cases=lambda: [Case((2, 3, 4, 5)), Case((3, 19), axes=[-1]), Case((3, 5), axes=[], epsilon=0.5)],
)
def mean_variance_normalization(x: Spec, *, axes: Shape, epsilon: float) -> Spec:
    """(X - mean) / (deviation + epsilon) over the axes; over all if the list is empty."""
    normal_axes(axes, x.ndim)
    return x


@operator(
    "LRN",
    [Input("X", FLOATS)],
    attributes={
        "size": Attribute("int"),
        "alpha": Attribute("float", 1e-4),
        "beta": Attribute("float", 0.75, examples=(0.0, 1.0, 2.0, -0.5)),
        "bias": Attribute("float", 1.0),
    },
    family="reduction",
    cases=lambda: (Case((2, 5, 3, 4), size=size, alpha=0.5, beta=0.5, bias=2.0) for size in (1, 3, 4, 7)),
)
def local_response_normalization(x: Spec, *, size: int, **_: float) -> Spec:
    """X / (bias + alpha · the mean square over `size` neighbouring channels) ^ beta."""
    if size < 1:
        raise ArgumentError(f"size must be positive, got {size}")
    _channels(x)
    return x
