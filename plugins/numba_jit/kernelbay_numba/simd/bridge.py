"""Make C functions of `@inline` functions and of numba functions, and let the latter call the former."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from typing import Any, Protocol, Self, TypeAlias, TypeVar, get_type_hints

import llvmlite.binding as llvm
from llvmlite import ir
from numba import cfunc, config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import Signature, signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, register_jitable

from kernelbay_numba.arguments import Block, Elements, Real, Table, Words
from kernelbay_numba.code.authors import is_checking
from kernelbay_numba.code.compiler import Routine as Routine
from kernelbay_numba.code.linker import ENTRY
from kernelbay_numba.code.locks import hold_during_forks
from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.checking import CheckingBuilder
from kernelbay_numba.simd.memory import Ref, call_address, is_given, pointer_at, stack, wrap
from kernelbay_numba.simd.types import BYTES, I64, WORDS, Pointer, llvm_type
from kernelbay_numba.simd.values import Value, as_kind, current_builder, select

hold_during_forks(global_compiler_lock)

BlockT = TypeVar("BlockT", bound=Block)
FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

Inline: TypeAlias = Callable[..., Any]
"""An inline function. Its callers in numba code see plain numbers where its body sees `Value`s."""
Traced: TypeAlias = "Value | tuple[Traced, ...] | None"
"""What an inline function can take or give."""


class NumbaRef(Protocol):
    """A `Ref` as numba code sees it, where its elements are plain numbers."""

    def __add__(self, offset: int) -> Self: ...
    def __getitem__(self, offset: int) -> int: ...
    def __setitem__(self, offset: int, value: int) -> None: ...


StepBody: TypeAlias = Callable[[NumbaRef, int, NumbaRef], int]
"""A native step as a numba function: `(arguments, task, scratch)`, which gives a status."""
STEP_PARAMETERS = (WORDS, types.int64, BYTES)

_inline_functions: set[Inline] = set()


def _kind_of(result: Traced) -> types.Type:
    if result is None:
        return types.void
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_kind_of(item) for item in result], type(result))
    return result.kind


def _as_tuple(kind: types.BaseTuple, items: Sequence[Traced]) -> Traced:
    if isinstance(kind, types.BaseNamedTuple):
        named: Traced = kind.instance_class(*items)
        return named
    return tuple(items)


def _from_numba(builder: ir.IRBuilder, emitted: ir.Value, kind: types.Type) -> Traced:
    if not isinstance(kind, types.BaseTuple):
        return wrap(emitted, types.unliteral(kind))
    items = cgutils.unpack_tuple(builder, emitted, len(kind))
    return _as_tuple(kind, [_from_numba(builder, item, item_kind) for item, item_kind in zip(items, kind)])


def _to_numba(context: BaseContext, builder: ir.IRBuilder, result: Traced) -> ir.Value:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        items = [_to_numba(context, builder, item) for item in result]
        return context.make_tuple(builder, _kind_of(result), items)
    return result.ir


def _placeholder(kind: types.Type) -> Traced:
    if not isinstance(kind, types.BaseTuple):
        return wrap(llvm_type(kind)(ir.Undefined), kind)
    return _as_tuple(kind, [_placeholder(item) for item in kind])


def _trace(builder: ir.IRBuilder, function: Inline, arguments: Sequence[Traced]) -> Traced:
    """Run an inline function, so that it emits its instructions into `builder`."""
    token = current_builder.set(builder)
    try:
        result: Traced = function(*arguments)
        return result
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


def _register(function: Inline, accepted: tuple[type, ...] | None = None) -> None:
    """Teach numba to type and to emit calls of `function`, with any arguments or with the `accepted` ones."""

    @cache
    def result_kind(kinds: tuple[types.Type, ...]) -> types.Type:
        """The kind is found by a trial run, into a module that is thrown away."""
        trial = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial")
        builder = ir.IRBuilder(trial.append_basic_block())
        return _kind_of(_trace(builder, function, [_placeholder(kind) for kind in kinds]))

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, kinds: tuple[types.Type, ...], _keywords: object) -> Signature | None:
            kinds = tuple(types.unliteral(kind) for kind in kinds)
            if accepted and not all(isinstance(kind, wanted) for kind, wanted in zip(kinds, accepted)):
                return None
            return signature(result_kind(kinds), *kinds)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, called: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        _require_our_features(builder.function)
        values = [_from_numba(builder, argument, kind) for argument, kind in zip(arguments, called.args)]
        return _to_numba(context, builder, _trace(builder, function, values))

    infer_global(function, types.Function(Typing))
    argument_types = accepted or (types.VarArg(types.Any),)
    lower_builtin(function, *argument_types)(emit)


def inline(function: Inline) -> Inline:
    """Mark a function that emits instructions. numba code can call it, and a routine can be made of it."""
    _register(function)
    _inline_functions.add(function)
    return function


_register(operator.add, accepted=(Pointer, types.Integer))
_register(operator.getitem, accepted=(Pointer, types.Integer))
_register(operator.setitem, accepted=(Pointer, types.Integer, types.Number))
call = inline(call_address)


def subroutine(function: FunctionT) -> FunctionT:
    """Let routines call a numba function that they share."""
    registered: FunctionT = register_jitable(function)
    return registered


def routine(*parameters: types.Type, vectorise: bool = True) -> Callable[[Callable[..., Any]], Routine]:
    """Make a C function that returns a word. Nothing in it may raise or allocate.

    An inline function is emitted as it is, and may return None for 0. Any other goes through numba's typing
    and lowering, which take many times as long. One whose loops are all in vectors already compiles
    sooner without `vectorise`.
    """

    def decorator(function: Callable[..., Any]) -> Routine:
        if function in _inline_functions:
            return Routine(partial(emitted_module, ENTRY, function, parameters), vectorise=vectorise)
        return Routine(partial(_lowered_module, function, parameters))

    return decorator


def emitted_module(name: str, function: Inline, parameters: Sequence[types.Type]) -> str:
    """A module that defines a C function, whose body is what `function` emits."""
    module = ir.Module()
    defined = ir.Function(module, ir.FunctionType(I64, [llvm_type(kind) for kind in parameters]), name)
    defined.attributes.add("nounwind")
    builder = (CheckingBuilder if is_checking.get() else ir.IRBuilder)(defined.append_basic_block())

    def give_word(*arguments: Value) -> None:
        result = function(*arguments)
        builder.ret(as_kind(0 if result is None else result, types.int64).ir)

    _trace(builder, give_word, [wrap(argument, kind) for argument, kind in zip(defined.args, parameters)])
    text = str(module)
    if isinstance(builder, CheckingBuilder):
        builder.check()
        try:
            llvm.parse_assembly(text).close()
        except RuntimeError as error:
            raise builder.blamed(error) from error
    return text


def _lowered_module(function: Callable[..., int], parameters: Sequence[types.Type]) -> str:
    with _jit_enabled():
        compiled = cfunc(types.int64(*parameters), error_model="numpy")(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = ENTRY
    return str(module)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging a program's own functions. Routines cannot run as Python."""
    if not config.DISABLE_JIT:
        yield
        return
    with global_compiler_lock:
        config.DISABLE_JIT = False
        try:
            yield
        finally:
            config.DISABLE_JIT = True


def step(function: StepBody) -> Routine:
    """Make a native step."""
    return routine(*STEP_PARAMETERS)(function)


def _annotations(block_type: type[Block]) -> list[Any]:
    return list(get_type_hints(block_type, include_extras=True).values())


def read_block(block_type: type[BlockT], dtype: str, words: Ref) -> BlockT:
    """A step's arguments, as the named tuple that the kernel filled."""
    return _read_fields(block_type, dtype, words, positions=count())


def _read_fields(block_type: type[BlockT], dtype: str, words: Ref, positions: Iterator[int]) -> BlockT:
    def read_field(annotation: Any) -> object:
        if hasattr(annotation, "_fields"):
            return _read_fields(annotation, dtype, words, positions)
        place = words + next(positions)
        if annotation == Table:
            return place
        if annotation in (Real, float):
            return place[0].bits_as("float64").to("float64" if dtype == "float64" else "float32")
        if annotation == Elements:
            return pointer_at(place[0], dtype)
        if annotation == Words:
            return pointer_at(place[0], "int64")
        return place[0]

    fields: list[Any] = [read_field(annotation) for annotation in _annotations(block_type)]
    return block_type(*fields)


def reader(block_type: type[BlockT], dtype: str) -> Callable[[NumbaRef], BlockT]:
    """`read_block` as an inline function."""
    return inline(lambda words: read_block(block_type, dtype, words))


def call_with(function: Value, block: Block) -> None:
    """Call a C function that takes a block of arguments."""
    words = stack("int64", len(block))
    for position, (value, annotation) in enumerate(zip(block, _annotations(type(block)))):
        if annotation in (Real, float):
            words[position] = as_kind(value, types.float64).bits_as("int64")
        elif isinstance(value, Ref):
            words[position] = value.address
        else:
            words[position] = 0 if value is None else value
    call_address(function, words)


def emitted_step(
    block_type: type[BlockT],
    dtype: str,
    body: Callable[[BlockT, Value, Ref], Value | None],
    compile_step: Callable[[StepBody], Routine] = step,
) -> Routine:
    """A native step whose code is what `body(arguments, task, scratch)` emits. The body may give a status.

    `arguments` is the kernel's block, with a `Value` or a `Ref` in each field, and `dtype` is that of its
    `Elements`. `scratch` points to the bytes that the `Step` asked for.
    """

    @inline
    def run(words: Ref, task: Value, scratch: Ref) -> Value | None:
        return body(read_block(block_type, dtype, words), task, scratch)

    return compile_step(run)


def caster(dtype: str) -> Callable[[int | NumbaRef], NumbaRef]:
    """An inline function that makes a pointer to `dtype` of an address or of another pointer."""
    return inline(lambda address: pointer_at(address, dtype))


@inline
def offset_unless_null(place: Ref, offset: Value) -> Value:
    """An optional argument's element, or null if the argument is absent."""
    return select(is_given(place), place + offset, place)


@inline
def address_of(place: Ref) -> Value:
    return place.address
