"""Running a model on feeds that are on its device, with results that stay there."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.devices.intake import view_tensor
from kernelbay.devices.literals import is_literal
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.errors import DTypeError
from kernelbay.execution.device_executor import DeviceExecutor
from kernelbay.execution.graph_runner import GraphRunner, Route
from kernelbay.execution.shortcuts import shortcut_key
from kernelbay.execution.stage import ReadyPlan
from kernelbay.execution.stopping import current_should_stop
from kernelbay.execution.watching import current_watcher
from kernelbay.tensors import Spec, Tensor


class DeviceFeeds:
    """The feeds that are on a device.

    Checks and plans look only at shapes and dtypes, so they get stand-ins: host arrays that are never filled
    in, unless something on the host must read them.
    """

    def __init__(self, feeds: Mapping[str, Any], device: Device, tensors: dict[str, Tensor]) -> None:
        self._device = device
        self._tensors = tensors
        self._unread = set(tensors)
        self._stand_ins = {name: np.empty(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
        self.on_host = {**feeds, **self._stand_ins}
        """All the feeds, with the stand-ins."""
        self.shortcut: DeviceShortcut | None = None
        """After `run`, what can repeat it for feeds of the same key, if anything."""

    @classmethod
    def among(cls, feeds: object, dispatcher: Dispatcher, model_device: str) -> "DeviceFeeds | None":
        """Those of the feeds that are on the model's device, or None if all are the host's."""
        if not isinstance(feeds, Mapping):
            return None
        tensors = {}
        for name, given in feeds.items():
            if given is None or isinstance(given, np.ndarray | Mapping) or is_literal(given):
                continue
            tensor, device = view_tensor(given, dispatcher.registry.devices.values(), f"input {name!r}")
            if device is HOST:
                continue
            if device.name != model_device:
                raise DTypeError(
                    f"input {name!r} is on {device.name}, but the model is loaded for {model_device}: "
                    f"load it with Runtime(device={device.name!r})"
                )
            is_strided = Spec.of(tensor).strided
            tensors[name] = dispatcher.context(device.name).emit("Identity", tensor) if is_strided else tensor
        return cls(feeds, dispatcher.registry.devices[model_device], tensors) if tensors else None

    def key(self, outputs: object) -> Hashable | None:
        """As `shortcut_key`, but it also says which feeds are on the device."""
        key = shortcut_key(self.on_host, outputs)
        return None if key is None else (key, *self._tensors)

    def fill_in(self, names: Sequence[str] | None = None) -> None:
        """Copy these feeds into their stand-ins, or else all of them."""
        for name in self._unread.intersection(self._tensors if names is None else names):
            self._device.read(self._tensors[name], self._stand_ins[name])
            self._unread.remove(name)

    def run(self, runner: GraphRunner, values: Mapping[str, Any], outputs: Sequence[str]) -> dict[str, Any]:
        """Run the model on what checking made of `on_host`.

        Where one plan holds the whole model, no feed or result passes through the host.
        """
        route = runner.route(values, outputs)
        self.fill_in([name for name in self._tensors if name in route.graph.decides_shapes])
        is_plain = current_watcher.get() is None and current_should_stop.get() is None
        ready = route.stage_at(0).plan_for(values) if is_plain and route.graph.nodes else None
        if ready is None or ready.template.end < len(route.graph.nodes):
            self.fill_in()
            return {name: self.moved(result) for name, result in runner.run(values, outputs).items()}

        computed = self.run_plan(ready, values)
        if computed.keys() >= set(outputs) and self._key_decides(route, values):
            self.shortcut = DeviceShortcut(ready, outputs)
        self.fill_in([name for name in outputs if name not in computed])
        results = (
            {**route.graph.constants, **values, **computed} if set(outputs) - set(computed) else computed
        )
        return {name: self.moved(results[name]) for name in outputs}

    def _key_decides(self, route: Route, values: Mapping[str, Any]) -> bool:
        """Whether all feeds of this key get the same plan. A key holds no elements and no strides."""
        return all(
            type(value) is np.ndarray
            and value.flags.c_contiguous
            and value is self.on_host.get(name)
            and name not in route.graph.decides_shapes
            for name, value in values.items()
        )

    def run_plan(self, ready: ReadyPlan, values: Mapping[str, Any]) -> dict[str, Any]:
        """Run a plan that holds the whole model. What the host computes stays on the host."""
        assert isinstance(ready.executor, DeviceExecutor)
        on_device = [self._tensors.get(name) for name in ready.template.inputs.keys]
        return ready.executor.run_on_device(ready.dense_inputs(values), on_device)

    def moved(self, result: Any) -> Any:
        """A result on the device. Text, sequences and maps stay on the host."""
        if isinstance(result, np.ndarray) and not result.dtype.hasobject:
            return self._device.upload(result)
        return result


class DeviceShortcut:
    """Runs a plan that computes every output, on feeds of one key."""

    def __init__(self, ready: ReadyPlan, outputs: Sequence[str]) -> None:
        self._ready = ready
        self._outputs = outputs

    def run(self, feeds: DeviceFeeds) -> dict[str, Any]:
        computed = feeds.run_plan(self._ready, feeds.on_host)
        return {name: feeds.moved(computed[name]) for name in self._outputs}
