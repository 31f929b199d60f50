"""The sums of linear models and of support vector machines. `SupportVectorMachine` says what those are.

A tile past the last row repeats that row, so that a row's result does not depend on its place in the batch.
"""

import operator

from kernelbay.ops import SupportVectorMachine
from kernelbay_numba.kernels.linear_models import PANEL_VECTORS, TILE_ROWS, LinearArguments, MachineArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    across,
    at_least,
    at_most,
    ceil_div,
    constant,
    doubles,
    emitted_step,
    fma,
    fold,
    loop,
    pointer_at,
    repeated,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.toolkit import InstructionSet

_DOUBLE = scalar("float64")


def weighted_sums(isa: InstructionSet, dtype: str, columns: int) -> Routine:
    """The lanes run along the features, since a model has few sums. Only float32 is summed as float32."""
    summed_as = "float32" if dtype == "float32" else "float64"
    lanes = isa.lanes(summed_as)

    def sum_rows(arguments: LinearArguments, task: Value, scratch: Ref) -> None:
        x, weights = pointer_at(arguments.x, dtype), pointer_at(arguments.weights, summed_as)
        end = at_most((task + 1) * arguments.rows_per_task, arguments.rows)
        for first_row in loop(task * arguments.rows_per_task, end, TILE_ROWS):
            rows = [at_most(first_row + n, end - 1) for n in range(TILE_ROWS)]
            for first_column in loop(0, arguments.sum_stride, columns):
                zero = constant(0, Vector(scalar(summed_as), lanes))
                tile = [[Variable(zero) for _ in range(columns)] for _ in rows]
                for span in spans(arguments.features, lanes):
                    factors = [
                        span.load(weights + (first_column + n) * arguments.features) for n in range(columns)
                    ]
                    for row, totals in zip(rows, tile):
                        features = span.load(x + row * arguments.features).to(summed_as)
                        for total, factor in zip(totals, factors):
                            total.value = fma(features, factor, total.value)
                for row, totals in zip(rows, tile):
                    for n, total in enumerate(totals):
                        arguments.sums[row * arguments.sum_stride + first_column + n] = across(
                            total.value, operator.add
                        )

    return emitted_step(LinearArguments, "float64", sum_rows)


def support_vector_machine(isa: InstructionSet, dtype: str, kernel: str) -> Routine:
    """All in float64: a decision is a small difference of large sums."""
    lanes = isa.lanes("float64")
    width = PANEL_VECTORS * lanes

    def decide_rows(arguments: MachineArguments, task: Value, scratch: Ref) -> None:
        x, padded = pointer_at(arguments.x, dtype), ceil_div(arguments.vectors, width) * width
        likeness = pointer_at(scratch, "float64")
        features = likeness + TILE_ROWS * padded
        rest = features + TILE_ROWS * arguments.features
        end = at_most((task + 1) * arguments.rows_per_task, arguments.rows)
        for first_row in loop(task * arguments.rows_per_task, end, TILE_ROWS):
            for n in loop(0, TILE_ROWS):
                row = x + at_most(first_row + n, end - 1) * arguments.features
                for feature in loop(0, arguments.features):
                    features[feature * TILE_ROWS + n] = row[feature]
            for start in loop(0, padded, width):
                tile = _products(
                    features,
                    arguments.panels + start * arguments.features,
                    arguments.features,
                    lanes,
                    kernel == "RBF",
                )
                for member, vectors in enumerate(tile):
                    for part, vector in enumerate(vectors):
                        (likeness + member * padded + start + part * lanes).store(vector)
            for n in loop(0, at_most(end - first_row, TILE_ROWS)):
                own = likeness + n * padded
                for start in loop(0, padded, width):
                    (own + start).store(_kernel_value(arguments, (own + start).load(width), kernel))
                with when(arguments.classes == 0):
                    _regress(arguments, first_row + n, own, lanes)
                with when(arguments.classes != 0):
                    _classify(arguments, first_row + n, own, rest, lanes)

    return emitted_step(MachineArguments, "float64", decide_rows)


def _products(features: Ref, panel: Ref, count: Value, lanes: int, of_differences: bool) -> list[list[Value]]:
    """The dot products of some rows with a panel's vectors, or their squared distances."""
    tile = [
        [Variable(constant(0, Vector(_DOUBLE, lanes))) for _ in range(PANEL_VECTORS)]
        for _ in range(TILE_ROWS)
    ]
    for feature in loop(0, count):
        vectors = [(panel + (feature * PANEL_VECTORS + n) * lanes).load(lanes) for n in range(PANEL_VECTORS)]
        for row, totals in enumerate(tile):
            element = features[feature * TILE_ROWS + row]
            for total, vector in zip(totals, vectors):
                if of_differences:
                    difference = vector - element
                    total.value = fma(difference, difference, total.value)
                else:
                    total.value = fma(vector, element, total.value)
    return [[total.value for total in totals] for totals in tile]


def _kernel_value(arguments: MachineArguments, product: Value, kernel: str) -> Value:
    if kernel == "LINEAR":
        return product
    if kernel == "RBF":
        return doubles.exp(product * -arguments.gamma)
    argument = fma(product, arguments.gamma, arguments.offset)
    if kernel == "SIGMOID":
        return doubles.tanh(argument)
    power = Variable(constant(1, product.kind))
    for _ in loop(0, arguments.degree):
        power.value *= argument
    result: Value = power.value
    return result


def _dot(first: Ref, second: Ref, count: Value, lanes: int) -> Value:
    return fold(count, constant(0, Vector(_DOUBLE, lanes)), lambda span: span.load(first) * span.load(second))


def _regress(arguments: MachineArguments, row: Value, likeness: Ref, lanes: int) -> None:
    decision = _dot(likeness, arguments.coefficients, arguments.vectors, lanes) + arguments.intercepts[0]
    sign = select(decision > 0.0, constant(1, _DOUBLE), -1.0)
    arguments.sums[row] = select(arguments.signs_only != 0, sign, decision)


def _classify(arguments: MachineArguments, row: Value, likeness: Ref, scratch: Ref, lanes: int) -> None:
    pairs, sums = (
        arguments.classes * (arguments.classes - 1) // 2,
        arguments.sums + row * arguments.sum_stride,
    )
    is_calibrated = arguments.calibration.address != 0
    decisions, votes = pointer_at(select(is_calibrated, scratch, sums), "float64"), scratch + pairs

    def share(of_class: Value, coefficient_row: Value) -> Value:
        start, end = arguments.class_starts[of_class], arguments.class_starts[of_class + 1]
        return _dot(
            likeness + start,
            arguments.coefficients + coefficient_row * arguments.vectors + start,
            end - start,
            lanes,
        )

    for i in loop(0, arguments.classes):
        votes[i] = 0.0
    pair = Variable(0)
    for i in loop(0, arguments.classes):
        for j in loop(i + 1, arguments.classes):
            decision = share(i, j - 1) + share(j, i) + arguments.intercepts[pair.value]
            decisions[pair.value] = decision
            votes[select(decision > 0.0, i, j)] += 1.0
            pair.value += 1
    winner = Variable(0)
    for i in loop(1, arguments.classes):
        winner.value = select(votes[i] > votes[winner.value], i, winner.value)
    arguments.labels[row] = arguments.class_labels[winner.value]
    with when(is_calibrated):
        least = SupportVectorMachine.LEAST_PROBABILITY
        for span in spans(pairs, lanes):
            margin = fma(
                span.load(decisions),
                span.load(arguments.calibration),
                span.load(arguments.calibration + pairs),
            )
            span.store(decisions, at_most(at_least(doubles.logistic(-margin), least), 1 - least))
        _couple(decisions, sums, arguments.classes, votes + arguments.classes)


def _couple(first_wins: Ref, p: Ref, classes: Value, scratch: Ref) -> None:
    """Writes the classes' probabilities `p`, from those of each pair's first class winning.

    This is the second method of Wu, Lin and Weng (2004). It adjusts one class at a time, until all the
    elements of Qp are about equal to pᵀQp.
    """
    qp, q = scratch, scratch + classes
    for i in loop(0, classes):
        p[i] = 1.0 / classes.to("float64")
        q[i * classes + i] = 0.0
    pair = Variable(0)
    for i in loop(0, classes):
        for j in loop(i + 1, classes):
            wins, loses = first_wins[pair.value], 1.0 - first_wins[pair.value]
            q[i * classes + j] = q[j * classes + i] = -(wins * loses)
            q[i * classes + i] += loses * loses
            q[j * classes + j] += wins * wins
            pair.value += 1

    def dot_with_p(vector: Ref) -> Value:
        total = Variable(constant(0, _DOUBLE))
        for n in loop(0, classes):
            total.value += vector[n] * p[n]
        result: Value = total.value
        return result

    rounds, tolerance = Variable(0), SupportVectorMachine.COUPLING_TOLERANCE / classes.to("float64")
    with repeated() as goes_on:
        for i in loop(0, classes):
            qp[i] = dot_with_p(q + i * classes)
        mean, settled = dot_with_p(qp), Variable(0)
        for i in loop(0, classes):
            settled.value += (abs(qp[i] - mean) < tolerance).to("int64")
        with when(settled.value < classes):
            for i in loop(0, classes):
                change = (dot_with_p(qp) - qp[i]) / q[i * classes + i]
                p[i] += change
                shrink = 1.0 / (change + 1.0)
                for j in loop(0, classes):
                    qp[j] = fma(change, q[i * classes + j], qp[j]) * shrink
                    p[j] *= shrink
        rounds.value += 1
        goes_on.value = (settled.value < classes) & (rounds.value < SupportVectorMachine.COUPLING_ROUNDS)
