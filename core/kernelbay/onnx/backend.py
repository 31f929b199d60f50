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
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the graph's order, or the one array."""
        names = [info.name for info in self.model.inputs]
        results = self.model.run(_by_name(names, inputs))
        outputs = [info.name for info in self.model.outputs]
        found: tuple[Any, ...] = base.namedtupledict("Outputs", outputs)(*(results[name] for name in outputs))
        return found


class Backend(base.Backend):
    """Runs on the default runtime, or on the one given as the keyword `runtime`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise BackendUnavailable(f"the device is 'CPU', got {device!r}; choose others through `runtime`")
        runtime: Runtime = kwargs.get("runtime") or kernelbay.runtime
        return BackendRep(runtime.load(model))

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        feeds = _by_name([name for name in node.input if name], inputs)
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in zip(feeds, map(np.asarray, feeds.values()))
        ]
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
