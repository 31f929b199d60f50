"""Write operators.md from the registry. A test fails when the page is out of date."""

from pathlib import Path

import kernelbay_cuda
from kernelbay import Runtime
from kernelbay.ops.definition import qualified
from kernelbay.tensors import BOOL, NUMBERS

PAGE = Path(__file__).with_name("operators.md")
HEAD = """# Operators

`python docs/list_operators.py` writes this page from the registry. A cell has the kernels' names and
then their dtypes. A kernel may still decline a call: `explain` says why.

| Operator | numba | cuda |
|---|---|---|
"""


def cell(kernels: list) -> str:
    if not kernels:
        return ""
    names = ", ".join(dict.fromkeys(f"`{kernel.name}`" for kernel in kernels))
    dtypes = {dtype for kernel in kernels for dtype in kernel.dtypes or NUMBERS + BOOL}
    return f"{names}: {'numbers and bool' if dtypes >= {*NUMBERS, *BOOL} else ', '.join(sorted(dtypes))}"


def page() -> str:
    registry = Runtime(["numba"]).registry
    backends = registry.backend("numba").offer.kernels, kernelbay_cuda.kernelbay_kernels()  # with no GPU too
    rows, others = [], []
    for name in sorted(definition.qualified_name for definition in registry.catalog):
        cells = [cell([k for k in kernels if qualified(k.domain, k.op) == name]) for kernels in backends]
        if any(cells):
            rows.append(f"| {name} | {' | '.join(cells)} |\n")
        else:
            others.append(name)
    return f"{HEAD}{''.join(rows)}\nThese have only the reference, or a decomposition: {', '.join(others)}.\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
