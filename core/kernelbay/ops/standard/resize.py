"""Resize, and its older forms."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ArgumentError, DTypeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, flag, operator, static
from kernelbay.ops.op import Op
from kernelbay.ops.resampling import resized_shape
from kernelbay.tensors import BOOL, FLOATS, NUMBERS, STRING, Spec, Tensor

_X = Input("X", (*NUMBERS, *BOOL, *STRING, "complex64", "complex128"))
_TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_ATTRIBUTES = {
    "antialias": flag(0),
    "axes": Attribute("ints", None),
    "coordinate_transformation_mode": Attribute(
        "str", "half_pixel", (*_TRANSFORMATIONS, "tf_crop_and_resize", "tf_half_pixel_for_nn")
    ),
    "cubic_coeff_a": Attribute("float", -0.75),
    "exclude_outside": flag(0),
    "extrapolation_value": Attribute("float", 0.0),
    "keep_aspect_ratio_policy": Attribute("str", "stretch", ("stretch", "not_larger", "not_smaller")),
    "mode": Attribute("str", "nearest", ("nearest", "linear", "cubic")),
    # "simple" is the rule of opset 10: round down when enlarging, and up when shrinking.
    "nearest_mode": Attribute("str", "round_prefer_floor", (*_ROUNDINGS, "simple")),
}


def _resize_cases() -> Iterator[Case]:
    for mode in ("nearest", "linear", "cubic"):
        for transformation in _TRANSFORMATIONS:
            options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transformation}
            yield Case((1, 3, 5, 7), None, [1, 1, 2, 0.75], **options)
            yield Case((2, 2, 4, 3), None, None, [2, 2, 1, 8], **options)
        yield Case((1, 17, 1, 4), None, [1, 1, 3, 2], mode=mode)
        yield Case((0, 2, 3, 3), None, [1, 1, 2, 2], mode=mode)
    for rounding in _ROUNDINGS:
        options = {"nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
        yield Case((1, 2, 4, 10), None, [1, 1, 2, 0.7], **options)
    for mode in ("linear", "cubic"):
        yield Case((1, 2, 9, 12), None, None, [1, 2, 4, 5], mode=mode, antialias=1)
    yield Case((1, 1, 4, 5), None, [1, 1, 2, 2], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    for policy in ("not_larger", "not_smaller"):
        yield Case((1, 2, 4, 6), None, None, [7, 9], axes=[2, 3], keep_aspect_ratio_policy=policy)
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    yield Case((1, 2, 5, 6), [0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8], None, [1, 2, 4, 5], mode="linear", **options)
    yield Case((2, 3, 9), None, [1, 1, 4])
    yield Case((1, 2, 3, 4, 2), None, [1, 1, 2, 1.5, 2], mode="linear")


def _upgrade_resize(op: Op, opset: int) -> Op:
    return op if opset >= 11 else Op("Resize10", domain="kernelbay", outputs=op.outputs, **op.attributes)


@operator(
    "Resize",
    [
        _X,
        static("roi", FLOATS, optional=True),
        static("scales", FLOATS, optional=True),
        static("sizes", optional=True),
    ],
    attributes=_ATTRIBUTES,
    family="reduction",
    cases=_resize_cases,
    upgrade=_upgrade_resize,
)
def resize(x: Spec, roi: Spec | None, scales: Spec | None, sizes: Spec | None, **attributes: Any) -> Spec:
    """X interpolated to new `sizes`, or by `scales`. Integers are rounded and saturate."""
    if attributes["mode"] != "nearest" and x.dtype.kind in "bO":
        raise DTypeError(f"mode {attributes['mode']!r} needs numbers; only 'nearest' takes this dtype")
    return Spec(resized_shape(x, roi, scales, sizes, attributes), x.dtype)


_OLD_MEANING: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}


def _as_resize(emit: Emit, x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    return emit(Op("Resize", mode=mode, **_OLD_MEANING), x, None, scales)


def _old_cases(*scales: list[float]) -> list[Case]:
    return [Case((1, 2, 4, 5), factors, mode=mode) for factors in scales for mode in ("nearest", "linear")]


_OLD_FORM: dict[str, Any] = {
    "inputs": [_X, static("scales", FLOATS)],
    "attributes": {"mode": Attribute("str", "nearest", ("nearest", "linear"))},
    "family": "reduction",
    "decompose": _as_resize,
}


@operator(
    "Resize10", domain="kernelbay", cases=lambda: _old_cases([1, 1, 0.6, 0.6], [1, 1, 1.5, 2]), **_OLD_FORM
)
def resize10(x: Spec, scales: Spec, *, mode: str) -> Any:
    """Resize as it was in opset 10, with scales as its second input."""
    defaults = {name: attribute.default for name, attribute in _ATTRIBUTES.items()}
    return resize.infer(x, None, scales, None, **defaults | _OLD_MEANING | {"mode": mode})


@operator("Upsample", cases=lambda: _old_cases([1, 1, 2, 3], [1, 1, 1.5, 1]), **_OLD_FORM)
def upsample(x: Spec, scales: Spec, *, mode: str) -> Any:
    """X enlarged by `scales`: the forerunner of Resize."""
    if any(scale < 1 for scale in scales.tolist()):
        raise ArgumentError("scales must be 1 or more; Resize can shrink")
    return resize10.infer(x, scales, mode=mode)
