"""A model's packed weights, which all of its plans share."""

from collections.abc import Hashable
from time import perf_counter
from weakref import WeakValueDictionary

from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate
from kernelbay.graph.weights import release
from kernelbay.kernels.kernel import Context
from kernelbay.ops.call import Call
from kernelbay.planning.plan import Pack

_NOTHING_PACKED = Pack(prepared=None, seconds=0.0)


class PackedWeights:
    """Finds a pack for as long as a plan or a template uses it. One that none uses is freed."""

    def __init__(self) -> None:
        self._packs: WeakValueDictionary[Hashable, Pack] = WeakValueDictionary()

    def pack(
        self, call: Call, winner: Candidate, context: Context, *, packing: Hashable, weights: Hashable
    ) -> Pack:
        """What the kernel's `prepare` makes of the call's constants.

        `packing` is what the kernel's method of that name returned, and `weights` identifies the constants.
        """
        key = (winner.id, packing, weights)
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

    def prepare(self, call: Call, winner: Candidate, context: Context, packing: Hashable) -> object:
        """Pack the call's constants. A saved model looks for the result in its file first."""
        assert winner.record is not None, "a winner has settings"
        with blamed_on(winner.entry):
            return winner.entry.kernel.prepare(call, winner.record, context)

    def in_use(self) -> list[Pack]:
        return list(self._packs.values())
