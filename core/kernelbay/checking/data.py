"""Random inputs, on which a wrong kernel cannot hide behind a caller's zeros or constants."""

from collections.abc import Collection, Sequence

import numpy as np

from kernelbay.ops.call import Call
from kernelbay.ops.definition import OpDefinition, Random
from kernelbay.tensors import INTEGERS, Array, DType, Spec, dtype_name

_INTEGER_REACH = 256  # all of an 8-bit type, so that saturation shows, and no overflow in the wider ones


def draw(wanted: Random, dtype: DType, family: str, generator: np.random.Generator) -> Array:
    """Random data within the bounds of `wanted`, for an operator of this family."""
    shape, low, high = wanted
    name = dtype_name(dtype)
    if name == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    if name == "object":
        return np.array(generator.integers(10, size=shape), str).astype(object)
    if name in INTEGERS:
        least = max(np.iinfo(dtype).min, -_INTEGER_REACH if low is None else int(np.ceil(low)))
        most = min(np.iinfo(dtype).max, _INTEGER_REACH if high is None else int(np.floor(high)))
        return np.asarray(generator.integers(least, max(least, most), shape, endpoint=True)).astype(dtype)
    if low is not None and high is not None:
        values = generator.uniform(low, high, shape)
    else:
        # Activations change their form as far out as 6, which a unit normal would never reach.
        values = generator.standard_normal(shape) * (3 if family == "elementwise" else 1)
        if low is not None:
            values = low + abs(values)
        elif high is not None:
            values = high - abs(values)
    if dtype.kind == "c":
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def randomised(call: Call, inputs: Sequence[Array | None], keep: Collection[int] = ()) -> list[Array | None]:
    """`inputs` with new values in place of the data. Shapes, axes and indices stay, as does `keep`."""
    generator = np.random.default_rng(0)
    return [
        _like_the_cases(call.definition, position, spec, given, generator)
        if spec and position not in keep and call.definition.input_at(position).role == "data"
        else given
        for position, (spec, given) in enumerate(zip(call.inputs, inputs))
    ]


def _like_the_cases(
    definition: OpDefinition, position: int, spec: Spec, given: Array | None, generator: np.random.Generator
) -> Array | None:
    """Data for one input. The definition's cases say what is valid there: a variance is positive, say."""
    examples = [case.inputs[position] for case in definition.cases() if position < len(case.inputs)]
    examples = [example for example in examples if example is not None]
    drawn = [example for example in examples if isinstance(example, Random)]
    if examples and not drawn:
        literal = np.asarray(examples[0])
        with np.errstate(all="ignore"):
            return np.resize(literal, spec.shape).astype(spec.dtype) if literal.size else given
    wanted = drawn[0]._replace(shape=spec.shape) if drawn else Random(spec.shape)
    return draw(wanted, spec.dtype, definition.family, generator)
