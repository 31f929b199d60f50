"""Whole models against ONNX Runtime and OpenVINO, with two threads and default settings, untuned."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from engines import OPTIMISED, load
from harness import OURS, Times, compare, options, ratio, report, selected, serve
from workloads import TABLES, WORKLOADS
from zoo import fetch

CHART = Path(__file__).parents[1] / "docs" / "ratios.svg"


def build(engine: str, work: str) -> Callable[[], Any]:
    workload = WORKLOADS[work]
    path = fetch(f"{workload.model}-optimised" if engine == OPTIMISED else workload.model)
    feeds = workload.feeds() if workload.feeds else None
    run = load(engine, path, feeds, **workload.options)
    if workload.driver:
        return workload.driver(run)
    return lambda: run(feeds)[0]


def draw(times: Times) -> None:
    """Draw the manual's chart of ratios. The settings make the file the same for the same figures."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ratios", "font.size": 9})
    ratios = [ratio(by_engine) for by_engine in times.values()]
    figure, axes = plt.subplots(figsize=(7, 0.8 + 0.22 * len(times)), layout="constrained")
    bars = axes.barh(list(times), ratios, color="#2a7ab0")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set(
        xlabel="Kernelbay's time over the fastest peer's (less is better)", ylim=(len(times) - 0.5, -0.5)
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main() -> None:
    given = options(__doc__, seconds=1.0)
    if given.serve:
        return serve(build, given)
    times: Times = {}
    for title, table in TABLES.items():
        found: Times = {}
        for work in selected(table, given):
            engines = {engine: [work] for engine in (OURS, *table[work].peers)}
            found |= compare(engines, given, table[work].tolerance)
        report(f"{title}, ms", found)
        times |= found
    if not given.only:
        draw(times)


if __name__ == "__main__":
    main()
