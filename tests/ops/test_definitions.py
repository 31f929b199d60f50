"""What every definition owes: cases, on which its reference gives the outputs that it infers."""

from dataclasses import replace

import numpy as np
import pytest

from kernelbay import KernelbayError, KernelError, Runtime
from kernelbay.testing import checks
from kernelbay.testing.samples import Samples

RUNTIME = Runtime(["ref"])
DEFINITIONS = {definition.qualified_name: definition for definition in RUNTIME.registry.catalog}
ONE_OF_EACH_KIND = {"float32", "float64", "bfloat16", "int64", "uint8", "bool", "object", "int4"}
each_definition = pytest.mark.parametrize("definition", DEFINITIONS.values(), ids=DEFINITIONS)


def valid_calls(definition, dtypes):
    """Each case in each of these dtypes that it is valid in, with its inputs."""
    for dtype in dtypes:
        samples = Samples(definition, dtype)
        for case in range(len(samples.cases)):
            try:
                call = samples.call(case, {})
            except KernelbayError:
                continue
            yield case, call, samples.arrays(case, call, "plain")


def dtypes_of(definition):
    principal = [formal for formal in definition.inputs if formal.group == "T"] or definition.inputs
    return [name for name in principal[0].dtypes if name in ONE_OF_EACH_KIND] if principal else ["float32"]


@each_definition
def test_every_case_runs_in_each_kind_of_dtype(definition):
    ran = set()
    for case, call, inputs in valid_calls(definition, dtypes_of(definition)):
        before = [None if x is None else x.copy() for x in inputs]
        results = RUNTIME.run(call.op, inputs)
        results = results if isinstance(results, tuple) else (results,)
        for result, spec in zip(results, call.outputs):
            assert (result.shape, result.dtype) == (spec.shape, spec.dtype), call
        assert all(x is None or x.tobytes() == old.tobytes() for x, old in zip(inputs, before)), call
        ran.add(case)
    assert definition.summary
    assert ran and ran == set(range(len(list(definition.cases()))))


@each_definition
def test_inputs_of_the_wrong_shape_are_named_or_computed(definition):
    """The definition must refuse whatever would make a kernel fail."""
    for _, call, inputs in valid_calls(definition, dtypes_of(definition)[:1]):
        for position, x in enumerate(inputs):
            for changed in () if x is None else (x[None], x[..., :-1] if x.ndim else x, np.resize(x, ())):
                try:
                    RUNTIME.run(call.op, [*inputs[:position], np.asarray(changed), *inputs[position + 1 :]])
                except KernelError as error:
                    pytest.fail(f"{call} with input {position} as {changed.shape}: {error}")
                except KernelbayError as error:
                    assert str(error).startswith(call.name)


@pytest.mark.slow
@pytest.mark.parametrize("check", checks("ref", runtime=RUNTIME, largest=2**10), ids=lambda check: check.id)
def test_the_reference_conforms(check):
    """One function serves all of an operator's dtypes, so some get every scenario and the rest a sample."""
    typical = [entry for entry in check.entries if entry.place.dtype in ONE_OF_EACH_KIND] or check.entries
    replace(check, entries=typical).run()
    if others := [entry for entry in check.entries if entry not in typical]:
        # It is no fault that an operator has no case in any of these.
        failures = replace(check, entries=others, every=7).report().failures
        assert not [str(failure) for failure in failures if failure.scenario]
