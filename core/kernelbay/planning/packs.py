"""A model's packed weights, which all of its plans share."""

from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import NamedTuple
from weakref import WeakValueDictionary

from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate
from kernelbay.graph.weights import release
from kernelbay.kernels.kernel import Context
from kernelbay.ops.call import Call
from kernelbay.planning.plan import Pack
from kernelbay.side_by_side import side_by_side

_NOTHING_PACKED = Pack(prepared=None, seconds=0.0)
_BYTES_WORTH_THREADS = 4 * 2**20
_MOST_THREADS = 4
"""Each holds one weight and its temporaries in memory, and more threads would only wait for that memory."""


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

    def pack_ahead(self, requests: Sequence[PackRequest]) -> list[Pack]:
        """Make these packs on several threads, where that pays. They last while the caller holds them.

        A pack that fails is left out, and fails again when its plan asks for it.
        """
        missing = {request.key: request for request in requests if request.key not in self._packs}
        largest_first = sorted(missing.values(), key=lambda request: -request.constant_bytes)
        is_small = sum(request.constant_bytes for request in largest_first) < _BYTES_WORTH_THREADS
        keeps_packs_in_a_file = type(self).prepare is not PackedWeights.prepare
        if is_small or keeps_packs_in_a_file:
            return []
        return side_by_side(self.pack, largest_first, min(largest_first[0].context.threads, _MOST_THREADS))

    def prepare(self, call: Call, winner: Candidate, context: Context, packing: Hashable) -> object:
        """Pack the call's constants. A saved model looks for the result in its file first."""
        assert winner.record is not None, "a winner has settings"
        with blamed_on(winner.entry):
            return winner.entry.kernel.prepare(call, winner.record, context)

    def in_use(self) -> list[Pack]:
        return list(self._packs.values())
