"""Link a routine's object file without LLVM, whose import alone takes a quarter of a saved model's start.

It knows only what our own objects hold on x86-64 Linux: code, constants, references between them relative
to the place where they are made, and calls of the C library's `memset` and its kin. The layouts are those of
the ELF specification.
"""

import ctypes
import mmap
import struct
import sys
from functools import cache
from typing import NamedTuple

from kernelbay.ops import round_up
from kernelbay_numba.code.lifetime import immortal

_IDENTIFICATION = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_X86_64 = 62
_FILE_HEADER = struct.Struct("<18xH20xQ12xH")  # the machine, where the sections' headers begin, their number
_SECTION_HEADER = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")  # where its name is, its section, its offset there
_RELOCATION = struct.Struct("<QIIq")  # its offset, its kind, its symbol, its addend

_PROGRAM_BITS, _SYMBOL_TABLE, _RELOCATIONS = 1, 2, 4
_WRITABLE, _LOADED = 1, 2
_UNDEFINED = 0
_RELATIVE_KINDS = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32

# The C library may lie further away than a call reaches. This jumps to the address in the next eight bytes.
_FAR_JUMP = b"\xff\x25\x00\x00\x00\x00"


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    """For a table of symbols, the section that has their names."""
    target: int
    """For relocations, the section that they apply to."""
    alignment: int


class _Unsupported(Exception):
    """The object holds something that only LLVM's linker knows."""


def link(machine_code: bytes, entry: str) -> int | None:
    """The address of the function `entry`, or None if this object or this system needs LLVM's linker."""
    if sys.platform != "linux" or not machine_code.startswith(_IDENTIFICATION):
        return None
    try:
        image = _Image(machine_code)
        return image.offset_of(entry) + _executable_copy(image.contents)
    except _Unsupported:
        return None


class _Image:
    """An object's code and constants, laid out and relocated. It runs at any address that starts a page."""

    def __init__(self, machine_code: bytes) -> None:
        machine, headers_at, count = _FILE_HEADER.unpack_from(machine_code)
        if machine != _X86_64:
            raise _Unsupported
        self._file = machine_code
        headers = machine_code[headers_at : headers_at + count * _SECTION_HEADER.size]
        sections = [_Section(*fields) for fields in _SECTION_HEADER.iter_unpack(headers)]
        symbol_table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
        self._symbols = list(_SYMBOL.iter_unpack(self._bytes_of(symbol_table)))
        self._names = self._bytes_of(sections[symbol_table.link])
        self.contents = bytearray()
        self._section_offsets: dict[int, int] = {}
        for number, section in enumerate(sections):
            if section.flags & _WRITABLE:
                raise _Unsupported
            # Tables for unwinding are of another kind. They are left out, since routines cannot raise.
            if section.kind == _PROGRAM_BITS and section.flags & _LOADED:
                self._section_offsets[number] = self._append(self._bytes_of(section), section.alignment)
        for section in sections:
            if section.kind == _RELOCATIONS and section.target in self._section_offsets:
                self._relocate(section)

    def offset_of(self, name: str) -> int:
        for number, (name_at, section, _) in enumerate(self._symbols):
            if section != _UNDEFINED and self._name(name_at) == name:
                return self._offset_of_symbol(number)
        raise _Unsupported

    def _relocate(self, relocations: _Section) -> None:
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(self._bytes_of(relocations)):
            if kind not in _RELATIVE_KINDS:
                raise _Unsupported
            place = self._section_offsets[relocations.target] + offset
            distance = self._offset_of_symbol(symbol) + addend - place
            struct.pack_into("<i", self.contents, place, distance)

    def _offset_of_symbol(self, number: int) -> int:
        name_at, section, offset = self._symbols[number]
        if section in self._section_offsets:
            return self._section_offsets[section] + int(offset)
        function = getattr(_process(), self._name(name_at), None) if section == _UNDEFINED else None
        if function is None:
            raise _Unsupported
        address = ctypes.cast(function, ctypes.c_void_p).value
        return self._append(_FAR_JUMP + struct.pack("<Q", address), alignment=16)

    def _append(self, data: bytes, alignment: int) -> int:
        offset = round_up(len(self.contents), max(alignment, 1))
        self.contents += bytes(offset - len(self.contents)) + data
        return offset

    def _bytes_of(self, section: _Section) -> bytes:
        return self._file[section.offset : section.offset + section.size]

    def _name(self, start: int) -> str:
        return self._names[start : self._names.index(0, start)].decode()


def _executable_copy(contents: bytearray) -> int:
    """The address of a copy on pages of its own, which are never writable and executable at once."""
    pages = mmap.mmap(-1, len(contents), mmap.MAP_PRIVATE)
    pages.write(contents)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    if _process().mprotect(ctypes.c_void_p(address), ctypes.c_size_t(len(contents)), protection) != 0:
        raise _Unsupported
    immortal(pages)
    return address


@cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None)
