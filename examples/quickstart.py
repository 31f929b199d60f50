"""A first look at Kernelbay, with nothing to download. `make demo` runs it.

It runs a few operators and a small ONNX model. For each it shows which kernels served, and it compares their
results and their speed with those of the reference backend, which is plain NumPy.
"""

from collections.abc import Callable
from functools import partial
from timeit import repeat

import numpy as np
import onnx.parser

from kernelbay import Array, Op, Runtime, runtime

FEED_FORWARD_BLOCK = """
<ir_version: 10, opset_import: ["": 21]>
feed_forward (float[tokens, 384] x) => (float[tokens, 384] y) {
    [up] wide = MatMul(x, up_weights)
    [up_bias] biased = Add(wide, up_biases)
    [gelu] activated = Gelu(biased)
    [down] narrow = MatMul(activated, down_weights)
    [residual] summed = Add(narrow, x)
    [norm] y = LayerNormalization(summed, norm_scales, norm_biases)
}
"""

rng = np.random.default_rng(0)


def random(*shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def milliseconds(call: Callable[[], object]) -> float:
    """Return the shortest time of ten calls."""
    call()  # The first call compiles, or reads compiled code from the cache.
    return 1000 * min(repeat(call, number=1, repeat=10))


def show_the_choice_of_a_kernel() -> None:
    x, weights = random(128, 384), random(384, 1536)
    y = runtime.run("MatMul", [x, weights])
    print(f"MatMul of {x.shape} and {weights.shape} gives {y.dtype}{list(y.shape)}. The kernels for it:\n")
    print(runtime.explain("MatMul", [x, weights]))


def compare_operators_with_the_reference() -> None:
    x = random(128, 1536)
    calls = [
        (Op("MatMul"), [random(128, 384), random(384, 1536)]),
        (Op("Add"), [x, random(1536)]),
        (Op("Gelu"), [x]),
        (Op("Softmax", axis=-1), [x]),
        (Op("LayerNormalization"), [x, random(1536), random(1536)]),
    ]
    print(f"\n{'operator':20}{'ms':>8}{'ref ms':>8}{'gain':>8}  kernel")
    for op, inputs in calls:
        chosen = partial(runtime.run, op, inputs)
        reference = partial(runtime.run, op, inputs, backend="ref")
        np.testing.assert_allclose(chosen(), reference(), rtol=1e-4, atol=1e-3)
        fast, slow = milliseconds(chosen), milliseconds(reference)
        kernel = runtime.explain(op, inputs).chosen.id
        print(f"{op.name:20}{fast:8.3f}{slow:8.3f}{slow / fast:7.1f}x  {kernel}")


def prepare_constant_weights() -> None:
    x, weights = random(128, 384), random(384, 1536)
    linear = runtime.prepare("MatMul", [x, weights], constants=[1])
    print(f"\nWith the weights prepared once, MatMul takes {milliseconds(partial(linear, x)):.3f} ms.")
    print(f"The same function takes other shapes: (7, 384) gives {linear(random(7, 384)).shape}.")


def feed_forward_block() -> onnx.ModelProto:
    """Return the second half of a transformer's layer, with random weights."""
    weights = {
        "up_weights": random(384, 1536) / 20,
        "up_biases": random(1536),
        "down_weights": random(1536, 384) / 40,
        "norm_scales": random(384),
        "norm_biases": random(384),
    }
    proto = onnx.parser.parse_model(FEED_FORWARD_BLOCK)
    for name, array in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def run_an_onnx_model() -> None:
    proto = feed_forward_block()
    feeds = {"x": random(128, 384)}
    model = runtime.load(proto)  # A path to an .onnx file does as well.
    reference = Runtime(backends=["ref"]).load(proto)
    np.testing.assert_allclose(model.run(feeds)["y"], reference.run(feeds)["y"], rtol=1e-4, atol=1e-3)

    plan = model.explain(feeds)
    print(f"\nAn ONNX model of {len(proto.graph.node)} nodes runs in {len(plan.steps)} steps:\n")
    print(plan)
    fast, slow = milliseconds(partial(model.run, feeds)), milliseconds(partial(reference.run, feeds))
    print(f"\nThe model takes {fast:.3f} ms. The reference gives the same result in {slow:.3f} ms.")


def main() -> None:
    show_the_choice_of_a_kernel()
    compare_operators_with_the_reference()
    prepare_constant_weights()
    run_an_onnx_model()


if __name__ == "__main__":
    main()
