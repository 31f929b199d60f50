"""The object files that saved models have brought into this process, by the names that they have on disk."""

from kernelbay_numba.code import linker
from kernelbay_numba.code.locks import using_linker

objects: dict[str, bytes] = {}
_addresses: dict[str, int] = {}


def address_of(symbol: str) -> int:
    """The function of one of `objects`, which is linked when it is first needed."""
    with using_linker():
        if symbol not in _addresses:
            _addresses[symbol] = linker.link(objects[symbol])
        return _addresses[symbol]
