"""ONNX's backend interface, through which its own tests run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

import kernelbay
from kernelbay._runtime import Runtime
from kernelbay.errors import ArgumentError, BackendUnavailable
from kernelbay.model import Model


class BackendRep(base.BackendRep):
    """A model that `Backend.prepare` has loaded."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, as a named tuple. `inputs` is a dict, a list in the graph's order, or one array."""
        names = [info.name for info in self.model.inputs]
        results = self.model.run(_by_name(names, inputs))
        output_names = [info.name for info in self.model.outputs]
        tuple_class = base.namedtupledict("Outputs", output_names)
        outputs: tuple[Any, ...] = tuple_class(*[results[name] for name in output_names])
        return outputs


class Backend(base.Backend):
    """ONNX's backend interface. It runs on the default runtime, or on the keyword argument `runtime`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this is "CPU". Other devices are chosen through `runtime`."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model, to be run any number of times."""
        if not cls.supports_device(device):
            raise BackendUnavailable(f"the device is 'CPU', got {device!r}; choose others through `runtime`")
        runtime: Runtime = kwargs.get("runtime") or kernelbay.runtime
        return BackendRep(runtime.load(model))

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        """Load a model and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, at the keyword argument `opset_version` or else at the newest opset."""
        feeds = _by_name([name for name in node.input if name], inputs)
        declared = []
        for name, feed in feeds.items():
            array = np.asarray(feed)
            element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            declared.append(helper.make_tensor_value_info(name, element_type, array.shape))
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.run_model(model, feeds, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise ArgumentError(f"the model takes {len(names)} inputs ({', '.join(names)}), got {len(given)}")
    return dict(zip(names, given))
