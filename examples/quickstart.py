"""Run a few operators, see which kernel served each, and compare it with the reference."""

from functools import partial
from timeit import repeat

import numpy as np

from kernelbay import Op, runtime

rng = np.random.default_rng(0)


def random(*shape):
    return rng.standard_normal(shape, np.float32)


def milliseconds(call):
    call()  # the first call compiles, or reads compiled code from the cache
    return 1e3 * min(repeat(call, number=1, repeat=10))


def main():
    x, weights = random(128, 384), random(384, 1536)

    y = runtime.run("MatMul", [x, weights])
    print(f"MatMul of {x.shape} and {weights.shape} gives {y.dtype}{list(y.shape)}. The kernels for it:\n")
    print(runtime.explain("MatMul", [x, weights]))

    print(f"\n{'operator':20}{'ms':>8}{'ref ms':>8}{'gain':>8}  kernel")
    for op, inputs in [
        (Op("MatMul"), [x, weights]),
        (Op("Add"), [y, random(1536)]),
        (Op("Gelu"), [y]),
        (Op("Softmax", axis=-1), [y]),
        (Op("LayerNormalization"), [y, random(1536), random(1536)]),
    ]:
        chosen = partial(runtime.run, op, inputs)
        reference = partial(runtime.run, op, inputs, backend="ref")
        np.testing.assert_allclose(chosen(), reference(), rtol=1e-4, atol=1e-3)
        fast, slow = milliseconds(chosen), milliseconds(reference)
        print(
            f"{op.name:20}{fast:8.3f}{slow:8.3f}{slow / fast:7.1f}x  {runtime.explain(op, inputs).chosen.id}"
        )

    linear = runtime.prepare("MatMul", [x, weights], constants=[1])
    print(f"\nWith the weights prepared once, MatMul takes {milliseconds(partial(linear, x)):.3f} ms.")
    print(f"The same function takes other shapes: (7, 384) gives {linear(random(7, 384)).shape}.")


if __name__ == "__main__":
    main()
