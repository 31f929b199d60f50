"""The stages of `Model.quantize`, in order."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from math import inf
from numbers import Real

from kernelbay.errors import ArgumentError, KernelbayWarning
from kernelbay.execution.graph_runner import GraphRunner
from kernelbay.execution.resources import Resources
from kernelbay.graph.ir import Graph
from kernelbay.quantization.accuracy import Reference
from kernelbay.quantization.building import WINOGRAD, Builder, Int8Forms
from kernelbay.quantization.counting import WorkCounter
from kernelbay.quantization.layers import with_weights_fixed
from kernelbay.quantization.report import FLOAT32, INT8, Quantization, QuantizedStep
from kernelbay.quantization.samples import Sample, checked_samples
from kernelbay.quantization.search import Outcome, Search
from kernelbay.quantization.survey import Product, Survey
from kernelbay.quantization.trials import FULL_RANGE, Bench

# The worst of a few samples says little about the worst to come. So below this many, each sample that is
# missing takes a share off the error that is allowed.
_ENOUGH_SAMPLES = 12
_MARGIN_PER_MISSING_SAMPLE = 0.03
_USUAL_TRIALS = 16


def quantize(
    resources: Resources,
    graph: Graph,
    given_samples: object,
    tolerance: object,
    progress: Callable[[int, int], object],
) -> tuple[Graph, Quantization]:
    """The quantised graph and the report on it. `resources` are for the trials, and must have no pins."""
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 <= float(tolerance) < inf:
        raise ArgumentError(f"`tolerance` takes a relative error such as 0.02, got {tolerance!r}")
    counter = WorkCounter(progress)

    # 1. Check the samples, and hold some out.
    samples = checked_samples(graph, given_samples)
    graph = with_weights_fixed(graph, fed={name for sample in samples for name in sample.feeds})

    # 2. Run the float32 model, for the right outputs and the range of each product's input.
    float32 = GraphRunner(resources, Builder(graph, {}, Int8Forms([]), FULL_RANGE).graph)
    survey = Survey(float32, graph, resources.planning)
    counter.expect(len(samples))
    outputs = []
    for sample in samples:
        outputs.append(survey.run(sample))
        counter.advance()
        counter.expect(len(samples) - len(outputs) + len(survey.products) + _USUAL_TRIALS)

    # 3. Work out the scales of every tensor that may be quantised.
    bench = Bench(
        resources=resources,
        graph=graph,
        products=survey.products,
        forms=Int8Forms(survey.products),
        reference=Reference(samples, outputs),
    )

    # 4. Find the fastest choice that is accurate enough.
    margin = _MARGIN_PER_MISSING_SAMPLE * max(_ENOUGH_SAMPLES - len(samples), 0)
    outcome = Search(bench, samples, float(tolerance) * (1 - margin), counter).run()
    report = _report(outcome, survey.products, samples, float(tolerance))
    counter.finish()
    if not outcome.trial.choice:
        warnings.warn(" ".join(report.notes), KernelbayWarning, stacklevel=3)
    return outcome.trial.graph, report


def _report(
    outcome: Outcome, products: Sequence[Product], samples: Sequence[Sample], tolerance: float
) -> Quantization:
    held_out = [sample for sample in samples if sample.is_held_out]
    choice = outcome.trial.choice
    steps = [
        QuantizedStep(
            nodes=product.nodes,
            op=product.op,
            precision=INT8 if choice.get(product) == WINOGRAD else choice.get(product, FLOAT32),
            uses_winograd=choice.get(product) == WINOGRAD,
            error=outcome.product_errors.get(product, 0.0),
            seconds=outcome.product_seconds[product],
            float32_seconds=outcome.float32_product_seconds[product],
        )
        for product in products
    ]
    errors = outcome.trial.worst_errors(held_out)
    notes = []
    if not choice:
        notes.append(
            f"The model stays in float32: {_reason_for_float32(outcome, products, errors, tolerance)}."
        )
    if len(samples) == 1:
        notes.append("int8 was not tried: it needs one sample to calibrate on, and another to be judged by.")
    elif lacking := sum(product.lacks_samples for product in products):
        notes.append(
            f"int8 was not tried for {lacking} of the steps: each must be reached by a sample that is "
            "calibrated on, and by one that is held out."
        )
    return Quantization(
        tolerance=tolerance,
        errors=errors,
        steps=tuple(steps),
        seconds=outcome.seconds,
        float32_seconds=outcome.float32_seconds,
        calibration_samples=len(samples) - len(held_out),
        held_out_samples=len(held_out),
        notes=tuple(notes),
    )


def _reason_for_float32(
    outcome: Outcome, products: Sequence[Product], errors: Mapping[str, float], tolerance: float
) -> str:
    """`errors` are those of the float32 model against itself."""
    if not products:
        return "it has no step that sums products in float32"
    if varying := [name for name, error in errors.items() if error > tolerance]:
        return f"its output {varying[0]!r} differs from run to run by more than the tolerance"
    if outcome.was_limited:
        return f"nothing faster meets the tolerance of {tolerance:g}"
    if not any(product.has_int8_form for product in products):
        return 'none of its steps could be tried in int8, and none is faster here at "high"'
    return 'none of its steps is faster here in int8 or at "high", whatever the tolerance'
