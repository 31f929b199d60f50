"""Sampling images at given positions, and choosing among boxes."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ArgumentError, DTypeError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, index, operator, static
from kernelbay.ops.op import Op
from kernelbay.tensors import BOOL, FLOATS, NUMBERS, STRING, Spec


def _grid_sample_cases() -> Iterator[Case]:
    for mode in ("linear", "nearest", "cubic"):
        for padding in ("zeros", "border", "reflection"):
            options: dict[str, Any] = {"mode": mode, "padding_mode": padding}
            yield Case((2, 3, 4, 5), [[_POINTS], [_POINTS[::-1]]], **options)
            yield Case((1, 2, 3, 6), [[_POINTS]], align_corners=1, **options)
    yield Case((1, 2, 3, 4, 5), Random((1, 2, 3, 2, 3), -1.5, 1.5))
    yield Case((1, 17, 1, 1), (1, 2, 3, 2))
    yield Case((0, 2, 3, 3), (0, 2, 2, 2))


# Inside, on the corners, just outside, and far enough outside to reflect twice.
_POINTS = [[0.1, -0.3], [-1.0, -1.0], [1.0, 1.0], [-0.95, 0.7], [1.15, -1.1], [-3.7, 4.4], [0.45, 1.9]]


def _grid_sample_work(call: Call) -> int:
    taps_per_axis = {"nearest": 1, "linear": 2, "cubic": 4}[call.attributes["mode"]]
    taps: int = taps_per_axis ** (call.input(0).ndim - 2)
    return 2 * taps * call.outputs[0].size


def _upgrade_grid_sample(op: Op, opset: int) -> Op:
    mode = op.attributes.get("mode")
    if mode not in ("bilinear", "bicubic"):
        return op
    return Op(op.name, outputs=op.outputs, **op.attributes | {"mode": mode.removeprefix("bi")})


@operator(
    "GridSample",
    [Input("X", (*NUMBERS, *BOOL, *STRING, "complex64", "complex128")), Input("grid", FLOATS, group=None)],
    attributes={
        "align_corners": flag(0),
        "mode": Attribute("str", "linear", ("linear", "nearest", "cubic")),
        "padding_mode": Attribute("str", "zeros", ("zeros", "border", "reflection")),
    },
    family="reduction",
    cases=_grid_sample_cases,
    work=_grid_sample_work,
    upgrade=_upgrade_grid_sample,
)
def grid_sample(x: Spec, grid: Spec, *, mode: str, **_: Any) -> Spec:
    """X [N, C, ...] interpolated at the grid's points, whose coordinates span [-1, 1], last axis first."""
    if x.ndim < 3 or any(size == 0 for size in x.shape[2:]):
        raise ShapeError("X needs a batch axis, a channel axis and spatial axes that are not empty")
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != x.ndim - 2:
        raise ShapeError(
            f"grid needs X's batch size, {x.ndim - 2} spatial axes and a last axis of {x.ndim - 2}"
        )
    if mode != "nearest" and x.dtype.hasobject:
        raise DTypeError(f"mode {mode!r} needs numbers; only 'nearest' takes text")
    return Spec((*x.shape[:2], *grid.shape[1:-1]), x.dtype)


def _affine_grid_cases() -> Iterator[Case]:
    yield from (Case((2, 2, 3), [2, 3, 4, 5], align_corners=corners) for corners in (0, 1))
    yield from (Case((1, 3, 4), [1, 1, 2, 3, 4], align_corners=corners) for corners in (0, 1))
    yield Case((1, 2, 3), [1, 1, 1, 3])
    yield Case((0, 2, 3), [0, 1, 2, 2])


@operator(
    "AffineGrid",
    [Input("theta", FLOATS), static("size")],
    attributes={"align_corners": flag(0)},
    family="product",
    cases=_affine_grid_cases,
)
def affine_grid(theta: Spec, size: Spec, **_: int) -> Spec:
    """The grid with which GridSample applies the affine maps `theta`, for an output of shape `size`."""
    sizes = size.tolist()
    rank = len(sizes) - 2
    if rank not in (2, 3) or any(length < 0 for length in sizes):
        raise ShapeError("size takes [N, C, H, W] or [N, C, D, H, W]")
    if theta.shape != (sizes[0], rank, rank + 1):
        raise ShapeError(f"theta must have shape [{sizes[0]},{rank},{rank + 1}]")
    return Spec((sizes[0], *sizes[2:], rank), theta.dtype)


def _roi_align_cases() -> Iterator[Case]:
    # Whole, partial, smaller than an element, and reaching outside.
    rois = [[0, 0, 9, 7], [1.25, 2.5, 6, 4.75], [3, 3, 3.25, 3.5], [-3, -2.5, 12, 11]]
    for mode in ("avg", "max"):
        for transformation in ("half_pixel", "output_half_pixel"):
            options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transformation}
            yield Case((2, 3, 7, 9), rois, [0, 1, 1, 0], output_height=2, output_width=3, **options)
    yield Case((1, 17, 4, 5), rois, [0] * 4, output_height=3, sampling_ratio=2, spatial_scale=0.5)
    yield Case((1, 2, 4, 4), (0, 4), [])


def _upgrade_roi_align(op: Op, opset: int) -> Op:
    old: dict[str, Any] = {"coordinate_transformation_mode": "output_half_pixel"} if opset < 16 else {}
    return Op(op.name, outputs=op.outputs, **old | op.attributes)


@operator(
    "RoiAlign",
    # The boxes' size sets the amount of work, so checks must keep them as they are.
    [Input("X", FLOATS), Input("rois", FLOATS, role="index"), index("batch_indices")],
    attributes={
        "coordinate_transformation_mode": Attribute("str", "half_pixel", ("half_pixel", "output_half_pixel")),
        "mode": Attribute("str", "avg", ("avg", "max")),
        "output_height": Attribute("int", 1),
        "output_width": Attribute("int", 1),
        "sampling_ratio": Attribute("int", 0),
        "spatial_scale": Attribute("float", 1.0),
    },
    family="reduction",
    cases=_roi_align_cases,
    upgrade=_upgrade_roi_align,
)
def roi_align(
    x: Spec, rois: Spec, batch_indices: Spec, *, output_height: int, output_width: int, **attributes: Any
) -> Spec:
    """Each box [x1, y1, x2, y2] of its image, sampled bilinearly and pooled to a fixed size."""
    if x.ndim != 4 or any(size == 0 for size in x.shape[2:]):
        raise ShapeError("X must be [N, C, H, W], with H and W not empty")
    if rois.ndim != 2 or rois.shape[1] != 4:
        raise ShapeError("rois must be [boxes, 4]")
    if batch_indices.shape != rois.shape[:1]:
        raise ShapeError("batch_indices needs one entry for each row of rois")
    if output_height < 1 or output_width < 1:
        raise ArgumentError("output_height and output_width must be positive")
    if attributes["sampling_ratio"] < 0:
        raise ArgumentError("sampling_ratio must not be negative")
    return Spec((rois.shape[0], x.shape[1], output_height, output_width), x.dtype)


def _suppression_cases() -> Iterator[Case]:
    boxes = Random((2, 20, 4), 0, 4)
    scores = Random((2, 3, 20), 0, 1)
    yield from (Case(boxes, scores, [6], [0.25], [0.5], center_point_box=center) for center in (0, 1))
    yield Case(boxes, scores, [100])
    yield Case(boxes, scores)
    yield Case((1, 0, 4), (1, 2, 0), [3], [0.5])


@operator(
    "NonMaxSuppression",
    [
        Input("boxes", ("float32", "float64")),
        Input("scores", ("float32", "float64")),
        index("max_output_boxes_per_class", optional=True),
        index("iou_threshold", ("float32", "float64"), optional=True),
        index("score_threshold", ("float32", "float64"), optional=True),
    ],
    attributes={"center_point_box": flag(0)},
    cases=_suppression_cases,
)
def non_max_suppression(boxes: Spec, scores: Spec, *limits: Spec | None, **_: int) -> None:
    """Rows of [batch, class, box] for the best boxes that overlap no better one too much."""
    if boxes.ndim != 3 or boxes.shape[2] != 4:
        raise ShapeError("boxes must be [batches, boxes, 4]")
    if scores.ndim != 3 or (scores.shape[0], scores.shape[2]) != boxes.shape[:2]:
        raise ShapeError(f"scores must be [{boxes.shape[0]}, classes, {boxes.shape[1]}]")
    for name, limit in zip(("max_output_boxes_per_class", "iou_threshold", "score_threshold"), limits):
        if limit and limit.size != 1:
            raise ShapeError(f"{name} must be a single number")
