"""A step's arguments, in the form in which the driver takes them."""

import ctypes
import struct
from collections.abc import Iterable, Sequence

from kernelbay.ops import Tensor
from kernelbay_cuda.launch import Argument, Pointer

_WORD_BYTES = 8


class PackedArguments:
    """numba gives each number and pointer in a tuple a parameter of its own, and each has a word here.

    The driver copies the words when a routine is queued, so one set serves every call.
    """

    def __init__(self, arguments: Iterable[Argument]) -> None:
        self._pointers: list[tuple[int, int, int]] = []
        """For each pointer: its word, its tensor's slot, and its offset in bytes."""
        values: list[int] = []
        for argument in arguments:
            self._flatten(argument, values)
        self._words = (ctypes.c_int64 * len(values))(*values)
        first = ctypes.addressof(self._words)
        addresses = range(first, first + len(values) * _WORD_BYTES, _WORD_BYTES)
        self._addresses = (ctypes.c_uint64 * len(values))(*addresses)
        self.address = ctypes.addressof(self._addresses)
        """Where the list of the words' addresses lies."""

    def point_to(self, tensors: Sequence[Tensor]) -> None:
        words = self._words
        for word, slot, offset in self._pointers:
            words[word] = tensors[slot].address + offset

    def _flatten(self, argument: Argument, values: list[int]) -> None:
        if isinstance(argument, tuple):
            for item in argument:
                self._flatten(item, values)
        elif isinstance(argument, Pointer):
            self._pointers.append((len(values), argument.slot, argument.byte_offset))
            values.append(0)
        elif isinstance(argument, float):
            (bits,) = struct.unpack("=i", ctypes.c_float(argument))
            values.append(bits)
        else:
            values.append(int(argument))
