"""Argument blocks: how a kernel passes its arguments to a routine.

A block is a named tuple, defined beside the code that fills it, and filled by keyword. Each field is one
64-bit word, or another block laid out in place. The routine reads the words back into the same named tuple.
A field therefore holds a number or an address on one side and a run-time value on the other, which is why
the aliases below tell the type checker nothing. They tell `simd.bridge.read_block` how to read each word.
"""

from typing import Annotated, Any, TypeAlias

from kernelbay.native import Address

Word: TypeAlias = Annotated[Any, "an integer, which may be an address"]
"""A field of a block that holds an integer, which may be an address."""
Real: TypeAlias = Annotated[Any, "a float, read as the routine's float type"]
"""A field that holds a float. The kernel must give a Python float there, and not an integer."""
Elements: TypeAlias = Annotated[Any, "an address, read as a pointer to the routine's dtype"]
"""A field that holds an `Address` or an array. The routine gets a `Ref` to its own dtype."""
Words: TypeAlias = Annotated[Any, "an address, read as a pointer to words"]
"""As `Elements`, for a `Ref` to int64."""
Table: TypeAlias = Annotated[Any, "a tuple of all the remaining words, read as a pointer to the first"]
"""A last field that holds a tuple of integers. The routine gets a `Ref` to the first."""

Block: TypeAlias = tuple[Any, ...]


def flat(block: Block) -> list[object]:
    """A block as the arguments of a `Step`, with the fields of the blocks inside it in their place."""
    arguments: list[object] = []
    for field in block:
        if isinstance(field, tuple) and type(field) not in (tuple, Address):
            arguments.extend(flat(field))
        else:
            arguments.append(field)
    return arguments
