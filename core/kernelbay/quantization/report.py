"""What `Model.quantize` chose, and what that cost."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

INT8 = "int8"
FLOAT32 = "float32"


class QuantizedStep(NamedTuple):
    """One step of the float32 model that sums products. The other steps are not changed."""

    nodes: tuple[str, ...]
    """The model's names for the nodes whose work it does."""
    op: str
    """Its operator in the float32 model, which may be a fused one."""
    precision: str
    """One of "int8", "high" and "float32"."""
    uses_winograd: bool
    """Whether it is an int8 convolution by Winograd's algorithm, which is faster and rounds once more."""
    error: float
    """The typical relative error of the model's outputs when this step alone has that precision."""
    seconds: float
    """Its time in a run, with that of quantising its input."""
    float32_seconds: float
    """Its time in the float32 model."""


@dataclass(frozen=True, repr=False)
class Quantization:
    """What `Model.quantization` holds: each step's precision, error and time. It prints as a table."""

    tolerance: float
    """The relative error that was allowed."""
    errors: Mapping[str, float]
    """Each output's relative error, on the held-out sample where that is greatest."""
    steps: tuple[QuantizedStep, ...]
    """In running order."""
    seconds: float
    """The time of a run on a typical sample."""
    float32_seconds: float
    """The same for the float32 model."""
    calibration_samples: int
    """How many samples the scales were worked out from."""
    held_out_samples: int
    """How many others `errors` was measured on."""
    notes: tuple[str, ...]
    """Whatever kept the result from being faster, if that may come as a surprise."""

    @property
    def error(self) -> float:
        """The greatest of `errors`."""
        return max(self.errors.values(), default=0.0)

    def as_json(self) -> dict[str, Any]:
        """The report as plain values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"steps": [step._asdict() for step in self.steps], "error": self.error}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Quantization":
        """The report that `as_json` was called on."""
        steps = tuple(QuantizedStep(**{**step, "nodes": tuple(step["nodes"])}) for step in values["steps"])
        given = {field.name: values[field.name] for field in fields(cls)}
        given.update(steps=steps, notes=tuple(values["notes"]))
        return cls(**given)

    def __str__(self) -> str:
        # Both import rich, which a model that only carries this report should not wait for.
        from kernelbay.reports.explanation import label
        from kernelbay.tables import duration, render

        counts = Counter(step.precision for step in self.steps)
        mixture = ", ".join(f"{count} in {precision}" for precision, count in counts.most_common())
        rows = [
            (
                label(step.nodes),
                step.op,
                f"{step.precision}, Winograd" if step.uses_winograd else step.precision,
                f"{step.error:.2g}",
                duration(step.seconds),
                duration(step.float32_seconds),
            )
            for step in self.steps
        ]
        columns = ("node", "operator", "precision", "error alone", "time", "in float32")
        sections = [render(f"Steps that sum products: {mixture}", columns, rows)] if rows else []
        title = (
            f"Worst error on held-out samples, for a tolerance of {self.tolerance:g} "
            f"({self.held_out_samples} held out, {self.calibration_samples} calibrated on)"
        )
        errors = [(name, f"{error:.2g}") for name, error in self.errors.items()]
        sections.append(render(title, ("output", "error"), errors))
        summary = (
            f"A run takes {duration(self.seconds)}, against {duration(self.float32_seconds)} in float32."
        )
        sections.append("\n".join([summary, *self.notes]))
        return "\n\n".join(sections)

    __repr__ = __str__
