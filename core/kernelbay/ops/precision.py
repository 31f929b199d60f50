"""The precisions that a caller can accept, and that a kernel can meet.

"highest" is the dtype's own. "high" allows the error of inputs that were rounded to float16 or TF32, with
exact sums. It is a promise about error, and each kernel keeps it in its own way.
"""

from collections.abc import Iterable

HIGHEST = "highest"
HIGH = "high"
PRECISION_NAMES = (HIGHEST, HIGH)
"""The strictest first."""


def meets(offered: str, accepted: str) -> bool:
    """Whether a kernel of the precision `offered` may serve a caller who accepts `accepted`."""
    return PRECISION_NAMES.index(offered) <= PRECISION_NAMES.index(accepted)


def strictest(precisions: Iterable[str]) -> str:
    return min(precisions, key=PRECISION_NAMES.index, default=HIGHEST)
