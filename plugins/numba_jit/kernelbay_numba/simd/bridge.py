"""Make `@inline` functions callable from numba code, and numba functions into C functions."""

import operator
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from typing import Any, get_type_hints

from llvmlite import ir
from numba import cfunc, types
from numba.core import cgutils
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, register_jitable

from kernelbay_numba.arguments import Elements, Table, Words
from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.memory import Ref, call_address, pointer_at, stack, wrap
from kernelbay_numba.simd.types import BYTES, WORDS, Pointer, llvm_type
from kernelbay_numba.simd.values import Value, as_kind, constant, current_builder, select


def _kind_of(result: Any) -> Any:
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_kind_of(item) for item in result], type(result))
    return types.void if result is None else result.kind


def _unpacked(builder: Any, emitted: Any, kind: Any) -> Any:
    if not isinstance(kind, types.BaseTuple):
        return wrap(emitted, types.unliteral(kind))
    items = [
        _unpacked(builder, *pair) for pair in zip(cgutils.unpack_tuple(builder, emitted, len(kind)), kind)
    ]
    return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)


def _packed(context: Any, builder: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return context.make_tuple(
            builder, _kind_of(result), [_packed(context, builder, item) for item in result]
        )
    return context.get_dummy_value() if result is None else result.ir


def _placeholder(kind: Any) -> Any:
    if not isinstance(kind, types.BaseTuple):
        return wrap(llvm_type(kind)(ir.Undefined), kind)
    items = [_placeholder(item) for item in kind]
    return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)


def _trace(builder: Any, function: Callable[..., Any], arguments: list[Any]) -> Any:
    token = current_builder.set(builder)
    try:
        return function(*arguments)
    finally:
        current_builder.reset(token)


def _require_our_features(function: ir.Function) -> None:
    """Mark `function` with the processor features that its instructions were chosen for.

    numba generates code for it too, for a processor of numba's own choosing, which its settings can make a
    lesser one. LLVM would end the process at the first instruction that this processor lacks.
    """
    if features := processor().features:
        # llvmlite's own `add` takes only the attributes that it knows by name.
        set.add(function.attributes, f'"target-features"="{features}"')


def _register(function: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    @cache
    def result_kind(kinds: tuple[Any, ...]) -> Any:
        """Found by a trial run, into a module that is thrown away."""
        trial = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial")
        builder = ir.IRBuilder(trial.append_basic_block())
        return _kind_of(_trace(builder, function, [_placeholder(kind) for kind in kinds]))

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            kinds = tuple(map(types.unliteral, kinds))
            if patterns and not any(all(map(isinstance, kinds, pattern)) for pattern in patterns):
                return None
            return signature(result_kind(kinds), *kinds)

    def emit(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        _require_our_features(builder.function)
        values = [_unpacked(builder, *pair) for pair in zip(arguments, called.args)]
        return _packed(context, builder, _trace(builder, function, values))

    infer_global(function, types.Function(Typing))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(emit)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let numba code call `function`, whose instructions are then emitted in place."""
    _register(function)
    return function


_register(operator.add, (Pointer, types.Integer))
_register(operator.getitem, (Pointer, types.Integer))
_register(operator.setitem, (Pointer, types.Integer, types.Number))
call = inline(call_address)
subroutine: Callable[[Callable[..., Any]], Callable[..., Any]] = register_jitable
"""For a numba function that routines share."""


def routine(*parameters: Any) -> Callable[[Callable[..., int]], Any]:
    """Compile a function that returns a word. Nothing in it may raise or allocate."""
    compile_: Callable[[Callable[..., int]], Any] = cfunc(types.int64(*parameters), error_model="numpy")
    return compile_


step = routine(WORDS, types.int64, BYTES)
"""Compile a native step: `(arguments, task, scratch)`."""


def _fields(layout: Any) -> list[Any]:
    return list(get_type_hints(layout, include_extras=True).values())


def read_block(layout: Any, dtype: str, words: Ref, positions: Iterator[int] | None = None) -> Any:
    """A step's arguments, as the named tuple that the kernel wrote."""
    positions = positions or count()

    def field(annotation: Any) -> Any:
        if hasattr(annotation, "_fields"):
            return read_block(annotation, dtype, words, positions)
        place = words + next(positions)
        if annotation == Table:
            return place
        if annotation is float:
            return place[0].bits_as("float64").to("float64" if dtype == "float64" else "float32")
        if annotation in (Elements, Words):
            return pointer_at(place[0], dtype if annotation == Elements else "int64")
        return place[0]

    return layout(*map(field, _fields(layout)))


def reader(layout: Any, dtype: str) -> Callable[[Any], Any]:
    """`read_block` as an inline function."""
    return inline(lambda words: read_block(layout, dtype, words))


def call_with(function: Value, block: Any) -> None:
    """Call a C function that takes a block of arguments."""
    words = stack("int64", len(block))
    for position, (value, annotation) in enumerate(zip(block, _fields(type(block)))):
        if annotation is float:
            value = as_kind(value, types.float64).bits_as("int64")
        words[position] = value.address if isinstance(value, Ref) else 0 if value is None else value
    call_address(function, words)


def emitted_step(
    layout: Any, dtype: str, body: Callable[[Any, Value, Ref], Any], compile_: Any = step
) -> Any:
    """A native step that is all inline code: `body(arguments, task, scratch)`, which may give a status."""

    @inline
    def run(words: Ref, task: Value, scratch: Ref) -> Value:
        status = body(read_block(layout, dtype, words), task, scratch)
        return constant(0) if status is None else status

    return compile_(lambda words, task, scratch: run(words, task, scratch))


def caster(dtype: str) -> Callable[[Any], Any]:
    """An inline function that makes a pointer to `dtype` of an address or of another pointer."""
    return inline(lambda address: pointer_at(address, dtype))


@inline
def offset_unless_null(place: Ref, offset: Value) -> Any:
    """An optional argument's element, or null if the argument is absent."""
    return select(place.address == 0, place, place + offset)


@inline
def address_of(place: Ref) -> Value:
    return place.address
