"""Every operator for which ONNX Runtime has a CPU kernel, as a model of one node, with two threads.

It finds the operator that would make a user's model slow. The target is that no case which takes ONNX Runtime
over 20 µs takes Kernelbay over 1.2 times as long.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sweep_cases
import sweep_domains
from engines import ORT, load
from harness import OURS, median_seconds, print_heading, print_row
from sweep_inputs import MICROSOFT, Case

SHORTEST_JUDGED = 20e-6
"""In seconds. Below this, a model of one node measures the call and not the operator."""
WORST_ALLOWED = 1.2


class Timing(NamedTuple):
    case: Case
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def is_miss(self) -> bool:
        return self.theirs > SHORTEST_JUDGED and self.ratio > WORST_ALLOWED


def operators_of_onnxruntime() -> set[str]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    kernels = [kernel for kernel in get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider"]
    return {f"{kernel.domain}.{kernel.op_name}".removeprefix(".") for kernel in kernels}


def why_no_case(op: str) -> str:
    from kernelbay import Op, runtime
    from kernelbay.loading.microsoft import lowering_of

    if op.startswith(("com.microsoft.nchwc.", "Memcpy")):
        return "ONNX Runtime inserts these itself, for its own layouts and devices"
    domain, _, name = op.rpartition(".")
    catalog = runtime.registry.catalog
    if domain == MICROSOFT and op not in catalog and not lowering_of(Op(name, domain=domain), catalog):
        return "these are outside the standard, and Kernelbay does not run them"
    return "nobody has written one yet"


def require_agreement(case: Case, ours: Any, theirs: Any) -> None:
    """Compare two outputs, or two lists or maps of them."""
    if isinstance(theirs, list):
        for our_part, their_part in zip(ours, theirs, strict=True):
            require_agreement(case, our_part, their_part)
    elif isinstance(theirs, dict):
        np.testing.assert_equal(ours, theirs)
    elif (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        raise AssertionError(f"we give {ours.dtype}{ours.shape}, and they give {theirs.dtype}{theirs.shape}")
    elif case.is_random:
        moments = [(result.mean(), result.std()) for result in (ours, theirs)]
        np.testing.assert_allclose(*moments, rtol=0, atol=6 * theirs.std() / np.sqrt(theirs.size))
    elif theirs.dtype.kind == "f" or theirs.dtype in (np.int8, np.uint8, np.int16):
        expected = theirs.astype(np.float64)
        np.testing.assert_allclose(ours, expected, rtol=0, atol=case.tolerance * np.abs(expected).max())
    else:
        np.testing.assert_array_equal(ours, theirs)


def seconds_of(work: Callable[[], Any], duration: float) -> float:
    """Work that is slower than the whole `duration` is timed only once, to keep the sweep short."""
    start = time.perf_counter()
    work()
    once = time.perf_counter() - start
    return once if once > duration else median_seconds(work, duration)


def measure(case: Case, rounds: int, duration: float) -> Timing:
    """The engines take turns. Each is dropped after its turn, so that its threads stop spinning."""
    model, feeds = case.model_and_feeds()
    times = defaultdict(list)
    outputs = {}
    for _ in range(rounds):
        for engine in (ORT, OURS):
            work = partial(load(engine, model), feeds)
            outputs[engine] = work()
            times[engine].append(seconds_of(work, duration))
            del work
    require_agreement(case, outputs[OURS], outputs[ORT])
    return Timing(case, ours=statistics.median(times[OURS]), theirs=statistics.median(times[ORT]))


def print_timings(title: str, timings: Iterable[Timing]) -> None:
    print()
    print_heading(title, "case", f"{OURS}, µs", f"{ORT}, µs", "ratio")
    for timing in sorted(timings, key=lambda timing: -timing.ratio):
        case, ours, theirs = timing
        print_row(case.op, case.label, f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{timing.ratio:.2f}")


def print_operators_without_cases(cases: list[Case]) -> None:
    by_reason = defaultdict(list)
    for op in sorted(operators_of_onnxruntime() - {case.op for case in cases}):
        by_reason[why_no_case(op)].append(op)
    for reason, ops in by_reason.items():
        print(f"\nNo case, because {reason}: {', '.join(ops)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="operators to time, without their domain; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.05, help="timed, per case, engine and round")
    parser.add_argument("--all", action="store_true", help="also print the cases that meet the target")
    given = parser.parse_args()
    cases = [case for group in (*sweep_cases.GROUPS, *sweep_domains.GROUPS) for case in group()]
    if given.only:
        cases = [case for case in cases if case.op.rpartition(".")[2] in given.only]
        if unknown := set(given.only) - {case.op.rpartition(".")[2] for case in cases}:
            parser.error(f"there is no case for {', '.join(sorted(unknown))}")

    timings = []
    for case in cases:
        try:
            timings.append(measure(case, given.rounds, given.seconds))
        except Exception as error:  # One broken case should not hide the others' figures.
            print(f"{case.op}, {case.label} FAILED: {type(error).__name__}: {str(error)[:400]}", flush=True)
    misses = [timing for timing in timings if timing.is_miss]
    print_timings("misses", misses)
    if given.all or given.only:
        print_timings("others", (timing for timing in timings if not timing.is_miss))
    print(f"\nOf {len(cases)} cases, {len(misses)} miss the target and {len(cases) - len(timings)} failed.")
    if not given.only:
        print_operators_without_cases(cases)
    if len(timings) < len(cases):
        sys.exit(1)


if __name__ == "__main__":
    main()
