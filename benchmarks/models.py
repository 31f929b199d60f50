"""Whole models against ONNX Runtime and OpenVINO, with two threads and default settings, untuned."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from engines import OPENVINO, OPENVINO_AS_IT_COMES, OPTIMISED, load
from harness import OURS, Times, command_line, compare, ratio, report, selected, serve
from workloads import TABLES, WORKLOADS
from zoo import fetch

CHART = Path(__file__).parents[1] / "docs" / "ratios.svg"
HIGH = "kernelbay, high"
_FLOAT32_TABLES = ("transformers", "convolutional")
"""Their work is timed at precision "high" too."""


def build(engine: str, work: str) -> Callable[[], Any]:
    workload = WORKLOADS[work]
    path = fetch(f"{workload.model}-optimised" if engine == OPTIMISED else workload.model)
    feeds = workload.feeds() if workload.feeds else None
    if engine == HIGH:
        run = load(OURS, path, feeds, precision="high")
    else:
        run = load(engine, path, feeds, **workload.options)
    if workload.driver:
        return workload.driver(run)
    return lambda: run(feeds)[0]


def draw(times: Times, at_high: Times) -> None:
    """Draw the manual's chart of ratios. The settings make the file the same for the same figures."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ratios", "font.size": 9})
    # Each bar has a line, and a work's bar at "high" lies under its other one.
    line_of, lines = {}, 0.0
    for work in times:
        line_of[work] = lines
        lines += 2.3 if work in at_high else 1.3
    figure, axes = plt.subplots(figsize=(7, 1.2 + 0.16 * lines), layout="constrained")
    for found, shift, colour, label in [
        (times, 0, "#2a7ab0", "by default, against peers at the same precision"),
        (at_high, 1, "#e08a2c", 'precision="high", against peers as they come'),
    ]:
        places = [line_of[work] + shift for work in found]
        bars = axes.barh(
            places, [ratio(by_engine) for by_engine in found.values()], height=0.9, color=colour, label=label
        )
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks([line + (0.5 if work in at_high else 0) for work, line in line_of.items()], list(times))
    figure.legend(loc="outside upper center", frameon=False)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set(xlabel="Kernelbay's time over the fastest peer's (less is better)", ylim=(lines - 0.5, -0.8))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def take_high_times(by_engine: dict[str, float]) -> dict[str, float]:
    """Take out the times of the less precise engines, and give our own among those of all peers."""
    at_high = by_engine | {OURS: by_engine[HIGH]}
    del at_high[HIGH], by_engine[HIGH]
    by_engine.pop(OPENVINO_AS_IT_COMES, None)
    return at_high


def main() -> None:
    parser = command_line(__doc__, seconds=1.0)
    parser.add_argument("--chart", action="store_true", help="draw the chart even of only some of the work")
    given = parser.parse_args()
    if given.serve:
        return serve(build, given)
    times: Times = {}
    at_high: Times = {}
    for title, table in TABLES.items():
        found: Times = {}
        for work in selected(table, given):
            engines = [OURS, *table[work].peers]
            if title in _FLOAT32_TABLES:
                engines += [HIGH, OPENVINO_AS_IT_COMES] if OPENVINO in engines else [HIGH]
            found |= compare({engine: [work] for engine in engines}, given, table[work].tolerance)
            if HIGH in engines:
                at_high[work] = take_high_times(found[work])
        report(f"{title}, ms", found)
        times |= found
    report('at precision "high", ms', at_high)
    if given.chart or not given.only:
        draw(times, at_high)


if __name__ == "__main__":
    main()
