"""The native half of `shortcut.py`. It runs with the GIL, and only the replay lets go of that."""

from kernelbay_numba.shortcut import MOST_INPUTS, Python, ShortcutArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    branches,
    constant,
    loop,
    pointer_at,
    section,
    stack,
    when,
)
from kernelbay_numba.simd.bridge import inline, read_block, routine
from kernelbay_numba.simd.memory import call_address
from kernelbay_numba.simd.types import WORDS

# The words of NumPy's PyArrayObject, counted from its data. Every compiled extension relies on them too.
_TYPE = -1
_RANK = 1
_SHAPE = 2
_STRIDES = 3
_DTYPE = 5
_FLAGS = 6
_ALIGNED = 0x100


def shortcut(data_word: int) -> Routine:
    """A METH_O function. Objects have their own fields from the word `data_word` on."""

    def fields_of(instance: Value) -> Ref:
        return pointer_at(instance, "int64") + data_word

    def are_as_checked(arguments: ShortcutArguments, tensors: Value, inputs: Ref) -> Value:
        """Whether a tuple's items are like the samples. If so, `inputs` is left holding them."""
        python = arguments.python
        are_all_alike = Variable(0)
        expected = Variable(arguments.table + arguments.tail_length)
        with section() as leave_if:
            leave_if(call_address(python.length, tensors) != arguments.given)
            for position in loop(0, arguments.given):
                tensor = call_address(python.item, tensors, position)
                inputs[position] = tensor
                dtype = expected.value[0]
                rank = expected.value[1]
                shape = expected.value + 2
                strides = shape + rank
                expected.value = strides + rank
                with branches(dtype == 0) as (absent, present):
                    with absent:
                        leave_if(tensor != python.none)
                    with present:
                        leave_if(~_is_like(python, fields_of(tensor), dtype, rank, shape, strides))
            are_all_alike.value = 1
        return are_all_alike.value == 1

    @inline
    def check_and_replay(words: Ref, given: Ref) -> Value:
        arguments = read_block(ShortcutArguments, "int64", pointer_at(words[data_word], "int64"))
        python = arguments.python
        result = Variable(python.none)
        given_type = fields_of(given)[_TYPE]
        with when((given_type == python.list_type) | (given_type == python.tuple_type)):
            # The tuple keeps the arrays alive, even if another thread empties the list during the replay.
            tensors = call_address(python.as_tuple, given)
            with branches(tensors == 0) as (out_of_memory, made):
                with out_of_memory:
                    result.value = 0
                with made:
                    buffers = stack("int64", 1 + MOST_INPUTS + 1)
                    with when(are_as_checked(arguments, tensors, inputs=buffers + 1)):
                        result.value = _replay(arguments, buffers)
                    call_address(python.drop, tensors)
        with when(result.value == python.none):
            call_address(python.keep, python.none)
        return result.value

    return routine(WORDS, WORDS)(check_and_replay)


def _is_like(python: Python, fields: Ref, dtype: Value, rank: Value, shape: Ref, strides: Ref) -> Value:
    """Whether an object is an aligned array of just this layout. No field is read until it is known to be."""
    is_alike = Variable(0)
    with section() as leave_if:
        leave_if(fields[_TYPE] != python.array_type)
        leave_if((fields[_DTYPE] != dtype) | (_c_int(fields + _RANK) != rank))
        leave_if((_c_int(fields + _FLAGS) & _ALIGNED) == 0)
        for axis in loop(0, rank):
            leave_if(pointer_at(fields[_SHAPE], "int64")[axis] != shape[axis])
            leave_if(pointer_at(fields[_STRIDES], "int64")[axis] != strides[axis])
        is_alike.value = 1
    return is_alike.value == 1


def _c_int(word: Ref) -> Value:
    return pointer_at(word, "int32")[0].to("int64")


def _replay(arguments: ShortcutArguments, buffers: Ref) -> Value:
    """A new reference to the result, a borrowed one to None, or null if an exception is set.

    `buffers` has the given tensors, and room for the replay's other arguments around them.
    """
    python = arguments.python
    inputs = arguments.given + arguments.tail_length
    for position in loop(0, arguments.tail_length):
        buffers[1 + arguments.given + position] = arguments.table[position]
    no_keywords = constant(0)
    result = Variable(0)
    output = Variable(0)
    status = Variable(0)
    memory = call_address(python.attribute, arguments.workspace, arguments.free_block)
    with section() as leave_if:
        leave_if(memory == 0)
        with when(memory == python.none):
            result.value = python.none
        leave_if(memory == python.none)

        shape_and_dtype = stack("int64", 2)
        shape_and_dtype[0] = arguments.shape
        shape_and_dtype[1] = arguments.dtype
        output.value = call_address(python.call, arguments.allocate, shape_and_dtype, 2, no_keywords)
        leave_if(output.value == 0)

        buffers[0] = memory
        buffers[1 + inputs] = output.value
        status.value = call_address(python.call, arguments.replay, buffers, 1 + inputs + 1, no_keywords)
        leave_if(status.value == 0)
        # It gives a C int, so the upper half of the word means nothing.
        with branches((call_address(python.is_true, status.value) & 1) != 0) as (failed, succeeded):
            with failed:
                result.value = python.none
            with succeeded:
                call_address(python.keep, output.value)
                result.value = output.value
    for reference in (memory, output.value, status.value):
        call_address(python.drop, reference)  # Dropping null does nothing.
    return result.value
