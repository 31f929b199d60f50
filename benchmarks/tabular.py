"""Exports of scikit-learn, LightGBM and XGBoost against ONNX Runtime, with two threads.

Each model runs on 10,000 rows and on one, with the ZipMap that exporters add by default and without it.
It needs the `tabular` extra.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from engines import ORT, load
from harness import OURS, compare, options, report, selected, serve
from tabular_models import MODELS, fetch


class Work(NamedTuple):
    model: str
    has_zipmap: bool
    rows: int


WORKS = {
    f"{name}{', ZipMap' if has_zipmap else ''}, {size}": Work(name, has_zipmap, rows)
    for size, rows in (("10,000 rows", 10_000), ("one row", 1))
    for name, model in MODELS.items()
    for has_zipmap in ((False, True) if model.has_zipmap else (False,))
}


class Probabilities:
    """A ZipMap's dicts. They become an array only to be compared, which is not timed."""

    __slots__ = ("rows",)

    def __init__(self, rows: list[dict[int, float]]) -> None:
        self.rows = rows

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array([list(row.values()) for row in self.rows])


def build(engine: str, name: str) -> Callable[[], Any]:
    work = WORKS[name]
    run = load(engine, fetch(work.model, work.has_zipmap))
    feeds = MODELS[work.model].feeds(work.rows, 5)
    if work.has_zipmap:
        return lambda: Probabilities(run(feeds)[1])
    return lambda: run(feeds)[1]


def main() -> None:
    given = options(__doc__)
    if given.serve:
        serve(build, given)
        return
    for name in selected(WORKS, given):
        fetch(WORKS[name].model, WORKS[name].has_zipmap)  # Training is done here, and not beside an engine.
    report("Model, ms", compare({OURS: list(WORKS), ORT: list(WORKS)}, given))


if __name__ == "__main__":
    main()
