"""A model's packed weights, which all of its plans share."""

from collections.abc import Hashable
from time import perf_counter
from typing import NamedTuple
from weakref import WeakValueDictionary

from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate
from kernelbay.graph.weights import release
from kernelbay.kernels.kernel import Context
from kernelbay.ops.call import Call
from kernelbay.planning.plan import Pack

_NOTHING_PACKED = Pack(prepared=None, seconds=0.0)


class PackRequest(NamedTuple):
    """A call whose constants are to be packed by its winner."""

    call: Call
    winner: Candidate
    context: Context
    packing: Hashable
    """What the kernel's method of that name returned."""
    weights: Hashable
    """Identifies the constants."""

    @property
    def key(self) -> Hashable:
        return self.winner.id, self.packing, self.weights

    @property
    def constant_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.call.inputs if spec is not None and spec.value is not None)


class PackedWeights:
    """Finds a pack for as long as a plan or a template uses it. One that none uses is freed."""

    def __init__(self) -> None:
        self._packs: WeakValueDictionary[Hashable, Pack] = WeakValueDictionary()

    def pack(self, request: PackRequest) -> Pack:
        """What the kernel's `prepare` makes of the call's constants."""
        call, winner, context, packing, _ = request
        key = request.key
        pack = self._packs.get(key)
        if pack is not None:
            return pack
        start = perf_counter()
        prepared = self.prepare(call, winner, context, packing)
        if prepared is None:
            return _NOTHING_PACKED
        pack = self._packs[key] = Pack(prepared, perf_counter() - start)
        for spec in call.inputs:
            if spec is not None and spec.value is not None:
                release(spec.value)
        return pack

    @property
    def can_be_shared_out(self) -> bool:
        """Whether several threads may pack at once. Packs that go to a file or come from one may not."""
        return type(self).prepare is PackedWeights.prepare

    def prepare(self, call: Call, winner: Candidate, context: Context, packing: Hashable) -> object:
        """Pack the call's constants. A saved model looks for the result in its file first."""
        assert winner.record is not None, "a winner has settings"
        with blamed_on(winner.entry):
            return winner.entry.kernel.prepare(call, winner.record, context)

    def in_use(self) -> list[Pack]:
        return list(self._packs.values())
