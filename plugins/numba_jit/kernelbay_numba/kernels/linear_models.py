"""Linear models and support vector machines."""

from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step, aligned_empty
from kernelbay.ops import LinearModel, SupportVectorMachine, ceil_div, round_up
from kernelbay_numba.steps.scores import FEATURE_DTYPES, add_scores, declines_text, rows_of
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Target, Word, Words

TILE_ROWS = 4
PANEL_VECTORS = 2
"""A tile of kernel values is `TILE_ROWS` by so many SIMD vectors."""
_HIGHEST_DEGREE = 64


class LinearArguments(NamedTuple):
    x: Elements
    features: Word
    rows: Word
    rows_per_task: Word
    weights: Elements
    """[sums, features], with rows of zeros up to `sum_stride`."""
    sums: Elements
    sum_stride: Word


class MachineArguments(NamedTuple):
    """The fields of a `SupportVectorMachine`, in float64."""

    x: Elements
    features: Word
    rows: Word
    rows_per_task: Word
    gamma: Real
    offset: Real
    degree: Word
    panels: Elements
    """The support vectors, as [panel, feature, vector of the panel]."""
    vectors: Word
    coefficients: Elements
    intercepts: Elements
    signs_only: Word
    classes: Word
    """0 for a regressor, which needs none of the tables below."""
    class_starts: Words
    calibration: Elements
    class_labels: Words
    labels: Words
    sums: Elements
    sum_stride: Word


class PackedMachine(NamedTuple):
    model: SupportVectorMachine
    panels: Array
    coefficients: Array
    intercepts: Array
    calibration: Array | None


class Linear(NumbaKernel):
    """Dot products of four rows at a time, with the weights or with the support vectors."""

    name = "simd"
    dtypes = FEATURE_DTYPES
    contiguous = True

    def _model(self, call: Call) -> LinearModel | SupportVectorMachine:
        if self.op.startswith("SVM"):
            return SupportVectorMachine.of(self.op, call.attributes)
        return LinearModel.of(self.op, call.attributes)

    def declines(self, call: Call) -> str | None:
        model = self._model(call)
        degree = model.degree if isinstance(model, SupportVectorMachine) and model.kernel == "POLY" else 1
        if degree not in range(_HIGHEST_DEGREE + 1):
            return f"needs a whole degree of at most {_HIGHEST_DEGREE}"
        return declines_text(call)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> LinearModel | PackedMachine:
        model = self._model(call)
        if isinstance(model, LinearModel):
            padding = -len(model.weights) % _tile_columns(model)
            weights = np.pad(model.weights, ((0, padding), (0, 0)))
            return model._replace(
                weights=weights.astype(np.float32 if call.dtype == "float32" else np.float64)
            )
        width = PANEL_VECTORS * self.target(context).isa.lanes("float64")
        padded = np.pad(model.vectors, ((0, -len(model.vectors) % width), (0, 0)))
        panels = aligned_empty((len(padded) // width, model.features, width), np.dtype(np.float64))
        panels[...] = padded.reshape(-1, width, model.features).transpose(0, 2, 1)
        return PackedMachine(
            model=model,
            panels=panels,
            coefficients=model.coefficients.astype(np.float64),
            intercepts=model.intercepts.astype(np.float64),
            calibration=None if model.calibration is None else model.calibration.astype(np.float64),
        )

    def reshape(
        self, call: Call, prepared: LinearModel | PackedMachine, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        if rows_of(call) == 0:
            return NativeLaunch()
        if isinstance(prepared, LinearModel):
            return _linear_launch(self.target(context), call, prepared)
        return _machine_launch(self.target(context), call, prepared)


def _tile_columns(model: LinearModel) -> int:
    return min(len(model.scoring.base), 3)


def _rows_per_task(target: Target, rows: int, cost_per_row: int) -> int:
    return round_up(ceil_div(rows, target.task_count(rows * cost_per_row)), TILE_ROWS)


def _linear_launch(target: Target, call: Call, model: LinearModel) -> NativeLaunch:
    launch, rows, stride = NativeLaunch(), rows_of(call), len(model.weights)
    sums, rows_per_task = launch.reserve(8 * rows * stride), _rows_per_task(target, rows, model.weights.size)
    arguments = LinearArguments(
        x=Address.input(0),
        features=model.features,
        rows=rows,
        rows_per_task=rows_per_task,
        weights=model.weights,
        sums=sums,
        sum_stride=stride,
    )
    function = target.routine("linear_models.weighted_sums", call.dtype, _tile_columns(model))
    launch.add(Step(function, arguments, ceil_div(rows, rows_per_task)))
    add_scores(launch, target, call, model.scoring, sums, stride)
    return launch


def _machine_launch(target: Target, call: Call, packed: PackedMachine) -> NativeLaunch:
    launch, rows, model = NativeLaunch(), rows_of(call), packed.model
    stride, classes = (
        len(model.scoring.base),
        0 if model.class_starts is None else len(model.class_starts) - 1,
    )
    sums, rows_per_task = (
        launch.reserve(8 * rows * stride),
        _rows_per_task(target, rows, 2 * packed.panels.size),
    )
    arguments = MachineArguments(
        x=Address.input(0),
        features=model.features,
        rows=rows,
        rows_per_task=rows_per_task,
        gamma=model.gamma,
        offset=model.offset,
        degree=int(model.degree) if model.kernel == "POLY" else 0,
        panels=packed.panels,
        vectors=len(model.vectors),
        coefficients=packed.coefficients,
        intercepts=packed.intercepts,
        signs_only=int(model.signs_only),
        classes=classes,
        class_starts=model.class_starts,
        calibration=packed.calibration,
        class_labels=model.scoring.labels,
        labels=Address.output(0) if classes else None,
        sums=sums,
        sum_stride=stride,
    )
    # The routine lays its scratch out in this order.
    padded_vectors = packed.panels.size // model.features
    words = TILE_ROWS * (padded_vectors + model.features) + len(model.intercepts) + classes * (classes + 2)
    function = target.routine("linear_models.support_vector_machine", call.dtype, model.kernel)
    launch.add(Step(function, arguments, ceil_div(rows, rows_per_task), scratch=8 * words))
    add_scores(launch, target, call, model.scoring, sums, stride, chooses_labels=False)
    return launch
