"""How far a model's outputs are from those of its float32 form.

For an output of floats, the error is |y - reference| / |reference| in the Euclidean norm, on the sample where
that is greatest. For any other, it is the share of elements that differ, over all the samples.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.quantization.samples import Sample
from kernelbay.tensors import Array, dtype_name

# So few numbers may all be near 0 by chance, and then even a tiny error is large beside them.
_FEW_ELEMENTS = 8


class Difference(NamedTuple):
    """One output on one sample, against the reference."""

    distance: float
    """The square of the Euclidean distance between the floats."""
    norm: float
    """The square of the length that the distance is measured against."""
    changed: int
    """How many of the elements that are not floats differ."""
    discrete: int
    """How many such elements there are."""

    @property
    def relative_distance(self) -> float:
        if self.distance == 0:
            return 0.0
        return sqrt(self.distance / self.norm) if self.norm else inf


class _Parts(NamedTuple):
    """The tensors of one output, which may be a sequence or a map of them."""

    floats: list[Array]
    others: list[Array]

    @classmethod
    def of(cls, output: Any) -> "_Parts":
        parts = cls(floats=[], others=[])
        for tensor in _tensors(output):
            is_float = "float" in dtype_name(tensor.dtype) or tensor.dtype.kind == "c"
            (parts.floats if is_float else parts.others).append(tensor)
        return parts

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tensor.shape for tensor in self.floats + self.others]

    @property
    def norm(self) -> float:
        """The square of the floats' length."""
        return sum(_sum_of_squares(_widened(tensor)) for tensor in self.floats)


def _tensors(output: Any) -> Iterator[Array]:
    if isinstance(output, list | dict):
        for element in output.values() if isinstance(output, dict) else output:
            yield from _tensors(element)
    elif output is not None:
        yield np.asarray(output)


def _widened(tensor: Array) -> Array:
    return tensor.astype(np.complex128 if tensor.dtype.kind == "c" else np.float64)


def _sum_of_squares(values: Array) -> float:
    # A dot product would wake the threads of NumPy's BLAS, which then spin while a model is being timed.
    return float(np.square(np.abs(values)).sum())


class Reference:
    """The float32 model's outputs on each sample."""

    def __init__(self, samples: Sequence[Sample], outputs: Sequence[Mapping[str, Any]]) -> None:
        self._parts = {
            sample.number: {name: _Parts.of(output) for name, output in by_name.items()}
            for sample, by_name in zip(samples, outputs, strict=True)
        }
        self._norms = {
            number: {name: parts.norm for name, parts in by_name.items()}
            for number, by_name in self._parts.items()
        }
        self._mean_norms = {
            name: sum(norms[name] for norms in self._norms.values()) / len(samples) for name in outputs[0]
        }

    def differences(self, sample: Sample, outputs: Mapping[str, Any]) -> dict[str, Difference]:
        return {name: self._difference(sample, name, _Parts.of(output)) for name, output in outputs.items()}

    def _difference(self, sample: Sample, name: str, got: _Parts) -> Difference:
        right = self._parts[sample.number][name]
        norm = self._norms[sample.number][name]
        if sum(tensor.size for tensor in right.floats) < _FEW_ELEMENTS:
            norm = max(norm, self._mean_norms[name])
        discrete = sum(tensor.size for tensor in right.others)
        if got.shapes != right.shapes:
            return Difference(distance=inf, norm=norm, changed=discrete, discrete=discrete)
        with np.errstate(all="ignore"):
            pairs = zip(got.floats, right.floats)
            distance = sum(_sum_of_squares(_widened(ours) - _widened(theirs)) for ours, theirs in pairs)
        return Difference(
            distance=distance if distance < inf else inf,  # A NaN is as far off as can be.
            norm=norm,
            changed=sum(
                int(np.count_nonzero(ours != theirs)) for ours, theirs in zip(got.others, right.others)
            ),
            discrete=discrete,
        )


def require_finite(outputs: Mapping[str, Any]) -> None:
    for name, output in outputs.items():
        if not all(np.isfinite(_widened(tensor)).all() for tensor in _Parts.of(output).floats):
            raise ArgumentError(
                f"output {name!r} is not finite in float32, so no error can be measured against it: "
                "pass samples on which the model gives no NaN or infinity"
            )


def worst_errors(by_sample: Sequence[Mapping[str, Difference]]) -> dict[str, float]:
    """Each output's error, as the module's docstring defines it."""
    errors = {}
    for name in by_sample[0]:
        differences = [by_name[name] for by_name in by_sample]
        worst = max(difference.relative_distance for difference in differences)
        errors[name] = max(worst, _share_changed(differences))
    return errors


def typical_error(by_sample: Sequence[Mapping[str, Difference]]) -> float:
    """The worst output's error, as a root mean square over the samples. It varies less than their maximum."""
    errors = [0.0]
    for name in by_sample[0]:
        differences = [by_name[name] for by_name in by_sample]
        squares = [difference.relative_distance**2 for difference in differences]
        errors += [sqrt(sum(squares) / len(squares)), _share_changed(differences)]
    return max(errors)


def _share_changed(differences: Iterable[Difference]) -> float:
    changed = 0
    discrete = 0
    for difference in differences:
        changed += difference.changed
        discrete += difference.discrete
    return changed / discrete if discrete else 0.0
