"""Routines that fill and search a hash table whose keys are runs of bytes."""

from kernelbay_numba.kernels.vocabularies import CountArguments, HashTable, LookUpArguments
from kernelbay_numba.routines.texts import messages_of_task
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    emitted_step,
    endless,
    items_of_task,
    loop,
    pointer_at,
    select,
    spans,
    when,
)
from kernelbay_numba.steps.messages import WORD_BYTES
from kernelbay_numba.toolkit import InstructionSet

_LOW_HALF = 2**32 - 1
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def _word_at(message: Ref, length: Value, offset: Value) -> Value:
    """Eight bytes of a message, without those that lie past its end. LLVM reads them with one load."""
    word = message[offset].to("int64")
    for byte in range(1, WORD_BYTES):
        word |= message[offset + byte].to("int64") << 8 * byte
    return word << 8 * (WORD_BYTES - at_most(length - offset, WORD_BYTES))


def _hash_of(message: Ref, length: Value) -> Value:
    """A product's low bits depend only on its factors' low bits, so the high half is folded down."""
    state = Variable(length)
    for offset in loop(0, length, WORD_BYTES):
        mixed = state.value ^ _word_at(message, length, offset)
        state.value = (mixed ^ _high_half(mixed)) * _ODD_MULTIPLIER
    return _high_half((state.value ^ _high_half(state.value)) * _ODD_MULTIPLIER)


def _high_half(word: Value) -> Value:
    return (word >> 32) & _LOW_HALF


def _slot_of(table: HashTable, message: Ref, length: Value) -> Value:
    """The slot of the key that equals the message, or else the empty one where it would go."""
    slot = Variable(_hash_of(message, length) & table.last_slot)
    with endless() as leave_if:
        number = table.slots[slot.value]
        leave_if(number == table.absent)
        start = table.starts[number]
        with when(table.ends[number] - start == length):
            differences = Variable(0)
            for offset in loop(0, length, WORD_BYTES):
                key_word = _word_at(table.content + start, length, offset)
                differences.value |= key_word ^ _word_at(message, length, offset)
            leave_if(differences.value == 0)
        slot.value = (slot.value + 1) & table.last_slot
    found: Value = slot.value
    return found


def insert_keys(_isa: InstructionSet) -> Routine:
    def insert(table: HashTable, _task: Value, _scratch: Ref) -> None:
        for number in loop(0, table.absent):
            start = table.starts[number]
            table.slots[_slot_of(table, table.content + start, table.ends[number] - start)] = number

    return emitted_step(HashTable, "uint8", insert)


def find_messages(_isa: InstructionSet) -> Routine:
    def find(arguments: LookUpArguments, task: Value, _scratch: Ref) -> None:
        table = arguments.table
        y = pointer_at(arguments.messages.y, "int64")
        for number, message, length in messages_of_task(arguments.messages, task):
            y[number] = table.slots[_slot_of(table, message, length)]

    return emitted_step(LookUpArguments, "uint8", find)


def count_ngrams(isa: InstructionSet) -> Routine:
    def count_rows(arguments: CountArguments, task: Value, scratch: Ref) -> None:
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            counts = pointer_at(arguments.y, "float32") + row * arguments.row_width
            for span in spans(arguments.row_width, isa.lanes("float32")):
                span.store(counts, 0.0)
            for window in loop(0, arguments.window_count):
                _count_window(
                    arguments,
                    tokens=arguments.tokens + row * arguments.row_length,
                    length=arguments.window_lengths[window],
                    spacing=arguments.window_spacings[window],
                    counts=counts,
                    ngram=pointer_at(scratch, "int64"),
                )

    return emitted_step(CountArguments, "uint8", count_rows)


def _count_window(
    arguments: CountArguments, *, tokens: Ref, length: Value, spacing: Value, counts: Ref, ngram: Ref
) -> None:
    """Slide a window along one row, and count the n-grams that it shows. `ngram` has room for one."""
    table = arguments.ngrams
    weights = pointer_at(arguments.weights, "float32")
    for start in loop(0, arguments.row_length - (length - 1) * spacing):
        for member in loop(0, length):
            ngram[member] = tokens[start + member * spacing]
        number = table.slots[_slot_of(table, pointer_at(ngram, "uint8"), length * WORD_BYTES)]
        with when(number != table.absent):
            column = arguments.columns[number]
            counts[column] = select(arguments.is_counting != 0, counts[column], 0.0) + weights[number]
