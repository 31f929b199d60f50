"""Choosing a model's kernels: the dispatcher's ranking, on the best device that has a kernel of its own."""

from kernelbay.devices.device import HOST
from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.kernels.function import Decomposition
from kernelbay.ops.call import Call
from kernelbay.ops.precision import meets
from kernelbay.planning.pinning import Pins
from kernelbay.plugins.registry import Entry

FUSION = "fusion"
"""The topic under which a tuning stores whether a fused call is faster than its parts."""
APART = "apart"
FUSED = "fused"


class KernelChooser:
    """Places each call on the model's device where a kernel there can serve it, and else on the host."""

    def __init__(self, dispatcher: Dispatcher, device: str, pins: Pins) -> None:
        self.dispatcher = dispatcher
        self.pins = pins
        self.accelerator = None if device == HOST.name else device
        """The model's device, unless that is the host."""
        self._devices = {device, HOST.name}

    def winner(self, call: Call, pin: str | None = None) -> Candidate | None:
        """The kernel that serves the call, or None if there is none."""
        if self.accelerator is not None:
            found = self.dispatcher.winner(call, self.accelerator, kernel=pin)
            if is_whole_kernel(found):
                return found
        return self.dispatcher.winner(call, HOST.name, kernel=pin)

    def winner_when_pinned(self, call: Call) -> Candidate | None:
        """As `winner`, among the reference and the backends that the pins name."""
        for device in filter(None, (self.accelerator, HOST.name)):
            for candidate in self.dispatcher.choose(call, device).candidates:
                was_there = candidate.entry.is_reference or candidate.backend in self.pins.backends
                if was_there and candidate.able and is_whole_kernel(candidate):
                    return candidate
        return None

    def required_winner(self, call: Call, pin: str | None) -> Candidate:
        """As `winner`, but where there is none it raises with each kernel's reason."""
        return self.winner(call, pin) or self.choice(call, pin).chosen

    def choice(self, call: Call, pin: str | None) -> Choice:
        """The winner, with all the kernels that lost to it on its device."""
        winner = self.winner(call, pin)
        device = HOST.name if winner is None else winner.entry.place.device
        return self.dispatcher.choose(call, device, kernel=pin)

    def entries(self, call: Call) -> list[Entry]:
        """The kernels for the call's operator, dtype and precision on the devices that the model may use."""
        entries = self.dispatcher.registry.entries(call.definition, call.dtype)
        return [
            entry
            for entry in entries
            if entry.place.device in self._devices and meets(entry.kernel.precision, call.precision)
        ]

    def has_records(self, call: Call) -> bool:
        """Whether anything that a tuning stored bears on this call."""
        records = self.dispatcher.records
        if any(records.faults(entry) for entry in self.entries(call)):
            return True
        return any(
            records.rankings(call, device) or records.rankings(call, device, FUSION)
            for device in self._devices
        )


def is_whole_kernel(winner: Candidate | None) -> bool:
    """Whether there is a kernel, and one that does more than call other operators."""
    return winner is not None and not isinstance(winner.entry.kernel, Decomposition)
