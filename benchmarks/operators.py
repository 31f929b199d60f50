"""Single operators against NumPy and PyTorch, with two threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import OURS, THREADS, compare, options, report, selected, serve

# batch, M, K, N
PRODUCTS = {
    "64×64×64": ((), 64, 64, 64),
    "256×256×256": ((), 256, 256, 256),
    "1024×1024×1024": ((), 1024, 1024, 1024),
    "128×384×1536": ((), 128, 384, 1536),
    "197×768×3072": ((), 197, 768, 3072),
    "1×4096×4096": ((), 1, 4096, 4096),
    "12×128×64×128": ((12,), 128, 64, 128),
}
MATMULS = [f"MatMul {size}" for size in PRODUCTS]
PREPARED = [f"prepared {size}" for size in PRODUCTS]
ROWWISE = [f"{op} 1024×768" for op in ("Add", "Gelu", "Tanh", "Softmax", "LayerNormalization")]
CONVOLUTIONS = [f"Conv {side}×{side}×{channels}" for side, channels in ((56, 64), (28, 128), (14, 256))]
OVERHEAD = ["Add 8"]


def input_shapes(op: str, size: str) -> list[tuple[int, ...]]:
    if size in PRODUCTS:
        batch, m, k, n = PRODUCTS[size]
        return [(*batch, m, k), (*batch, k, n)]
    shape = tuple(map(int, size.split("×")))
    if op == "Conv":
        height, width, channels = shape
        return [(1, channels, height, width), (channels, channels, 3, 3)]
    if op == "Add":
        return [shape, shape]
    if op == "LayerNormalization":
        return [shape, shape[-1:], shape[-1:]]
    return [shape]


def inputs_for(op: str, size: str) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in input_shapes(op, size)]


def build(engine: str, work: str) -> Callable[[], Any]:
    """A work's name is an operator and a size. "prepared" stands for a MatMul with a constant B."""
    op, size = work.split()
    inputs = inputs_for(op, size)
    if engine == "numpy":
        return partial(np.matmul, *inputs)
    if engine == OURS:
        return build_ours(op, inputs)
    return build_torch(op, inputs)


def build_ours(op: str, inputs: list[np.ndarray], **runtime_options: Any) -> Callable[[], Any]:
    from kernelbay import Op, Runtime

    runtime = Runtime(threads=THREADS, **runtime_options)
    if op == "prepared":
        return partial(runtime.prepare("MatMul", inputs, constants=[1]), inputs[0])
    if op == "Conv":
        return partial(runtime.prepare(Op("Conv", pads=[1, 1, 1, 1]), inputs, constants=[1]), inputs[0])
    return partial(runtime.run, op, inputs)


def build_torch(op: str, inputs: list[np.ndarray]) -> Callable[[], Any]:
    import torch
    from torch.nn import functional

    torch.set_num_threads(THREADS)
    tensors = [torch.from_numpy(array).clone() for array in inputs]
    if op == "LayerNormalization":
        x, scale, bias = tensors
        return partial(functional.layer_norm, x, scale.shape, scale, bias)
    functions = {
        "Add": torch.add,
        "Conv": partial(functional.conv2d, padding=1),
        "Gelu": functional.gelu,
        "MatMul": torch.matmul,
        "prepared": torch.matmul,
        "Softmax": partial(torch.softmax, dim=-1),
        "Tanh": torch.tanh,
    }
    return partial(functions[op], *tensors)


def main() -> None:
    given = options(__doc__)
    if given.serve:
        return serve(build, given)
    everything = MATMULS + PREPARED + ROWWISE + CONVOLUTIONS + OVERHEAD
    times = compare({OURS: everything, "torch": everything, "numpy": MATMULS + PREPARED}, given)
    for title, works in (
        ("run", MATMULS),
        ("prepare", PREPARED),
        ("elementwise and rows", ROWWISE),
        ("3×3 convolution, prepared", CONVOLUTIONS),
        ("overhead", OVERHEAD),
    ):
        report(f"{title}, ms", {work: times[work] for work in works if work in times})

    from fma_limit import share_of_limit  # It imports numba, which the engines' processes must not.

    for work in selected(["prepared 1024×1024×1024", "prepared 197×768×3072"], given):
        _, m, k, n = PRODUCTS[work.split()[1]]
        reached, limit = share_of_limit(build(OURS, work), 2.0 * m * k * n)
        print(f"{work}: {reached:.0f} GFLOP/s, {reached / limit:.0%} of the FMA limit of {limit:.0f}")


if __name__ == "__main__":
    main()
