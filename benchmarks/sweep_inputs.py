"""What the cases of `operator_sweep.py` are made of: seeded inputs, and a model of one node around them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.random import Generator
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
_LATEST_OPSETS = {"": 24, ML: 3, MICROSOFT: 1}


class Input(NamedTuple):
    """An input that is made only when its case runs. It is fed on every run, unless it is a `weight`."""

    make: Callable[[Generator], Any]
    is_weight: bool = False


def floats(*shape: int, scale: float = 1.0, dtype: Any = np.float32) -> Input:
    return Input(lambda random: np.asarray(scale * random.standard_normal(shape, np.float32), dtype))


def between(low: float, high: float, *shape: int) -> Input:
    return Input(lambda random: np.asarray(random.uniform(low, high, shape), np.float32))


def integers(low: int, high: int, *shape: int, dtype: Any = np.int64) -> Input:
    """From `low` up to but not including `high`."""
    return Input(lambda random: np.asarray(random.integers(low, high, shape), dtype))


def unsigned_bytes(*shape: int) -> Input:
    return integers(0, 256, *shape, dtype=np.uint8)


def signed_bytes(*shape: int) -> Input:
    """Within seven bits, because ONNX Runtime's products of larger ones saturate on some CPUs."""
    return integers(-64, 64, *shape, dtype=np.int8)


def flags(*shape: int) -> Input:
    return Input(lambda random: random.random(shape) < 0.5)


def words(*shape: int, each: int = 1) -> Input:
    """Strings of `each` words, from a vocabulary of a thousand."""

    def make(random: Generator) -> Any:
        numbers = random.integers(1000, size=(np.prod(shape), each))
        texts = [" ".join(f"word{number}" for number in row) for row in numbers]
        return np.array(texts, object).reshape(shape)

    return Input(make)


def sequence(length: int, element: Input) -> Input:
    return Input(lambda random: [element.make(random) for _ in range(length)])


def fed(value: Any) -> Input:
    """A known value that is still fed, so that no engine can compute the node when it loads the model."""
    return Input(lambda _: value if isinstance(value, dict) else np.asarray(value))


def weight(given: Input) -> Input:
    return given._replace(is_weight=True)


def weights(*shape: int) -> Input:
    return weight(floats(*shape, scale=0.05))


class Case:
    """One node. An input is an `Input`, None where it is left out, or else the value of a constant."""

    def __init__(
        self,
        op: str,
        label: str,
        inputs: Sequence[Any],
        *,
        outputs: int = 1,
        opset: int | None = None,
        tolerance: float = 1e-4,
        is_random: bool = False,
        **attributes: Any,
    ) -> None:
        """`op` begins with its domain, unless that is ONNX's own.

        `tolerance` is a share of an output's largest value. Of a random output, only the mean and the spread
        are compared. An older `opset` is for operators that ONNX Runtime has no kernel for in the latest.
        """
        self.op = op
        self.label = label
        self.inputs = inputs
        self.outputs = outputs
        self.opset = opset
        self.tolerance = tolerance
        self.is_random = is_random
        self.attributes = attributes

    def model_and_feeds(self) -> tuple[bytes, dict[str, Any]]:
        random = np.random.default_rng(0)
        names, constants, feeds = [], [], {}
        for position, given in enumerate(self.inputs):
            name = "" if given is None else f"input{position}"
            names.append(name)
            if isinstance(given, Input) and not given.is_weight:
                feeds[name] = given.make(random)
            elif given is not None:
                value = given.make(random) if isinstance(given, Input) else np.asarray(given)
                constants.append(numpy_helper.from_array(value, name))
        domain, _, op_type = self.op.rpartition(".")
        results = [f"output{position}" for position in range(self.outputs)]
        graph = helper.make_graph(
            nodes=[helper.make_node(op_type, names, results, domain=domain, **self.attributes)],
            name=op_type,
            inputs=[helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            outputs=[onnx.ValueInfoProto(name=name) for name in results],
            initializer=constants,
        )
        versions = _LATEST_OPSETS | ({domain: self.opset} if self.opset else {})
        opsets = [helper.make_opsetid(name, version) for name, version in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if isinstance(value, dict):
        number = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
        return helper.make_map_type_proto(onnx.TensorProto.INT64, number)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
