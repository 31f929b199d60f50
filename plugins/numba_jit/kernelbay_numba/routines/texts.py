"""Routines that read each of many runs of bytes."""

from collections.abc import Iterator

from kernelbay_numba.kernels.automata import DEAD, START
from kernelbay_numba.kernels.texts import HashArguments, MatchArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    emitted_step,
    items_of_task,
    loop,
    pointer_at,
    round_down,
    section,
)
from kernelbay_numba.steps.messages import MessageArguments
from kernelbay_numba.toolkit import InstructionSet

_LOW_HALF = 2**32 - 1


def messages_of_task(messages: MessageArguments, task: Value) -> Iterator[tuple[Value, Ref, Value]]:
    """A loop that gives each message's number, bytes and length."""
    for number in items_of_task(task, messages.count_per_task, messages.count):
        start = messages.starts[number]
        yield number, messages.content + start, messages.ends[number] - start


def full_match(_isa: InstructionSet) -> Routine:
    def match_texts(arguments: MatchArguments, task: Value, _scratch: Ref) -> None:
        next_states = pointer_at(arguments.next_states, "uint16")
        y = pointer_at(arguments.messages.y, "bool")
        for number, text, length in messages_of_task(arguments.messages, task):
            state = Variable(START)
            with section() as leave_if:
                for offset in loop(0, length):
                    state.value = next_states[state.value * 256 + text[offset]]
                    leave_if(state.value == DEAD)
            y[number] = arguments.accepts[state.value]

    return emitted_step(MatchArguments, "uint8", match_texts)


def murmur_hash(_isa: InstructionSet) -> Routine:
    """Austin Appleby's MurmurHash3, in its 32-bit form. Its words are held in the low halves of ours."""

    def hash_messages(arguments: HashArguments, task: Value, _scratch: Ref) -> None:
        y = pointer_at(arguments.messages.y, "uint32")
        for number, message, length in messages_of_task(arguments.messages, task):
            state = Variable(arguments.seed)
            end_of_words = round_down(length, 4)
            for offset in loop(0, end_of_words, 4):
                word = message[offset].to("int64")
                for byte in range(1, 4):
                    word |= message[offset + byte].to("int64") << 8 * byte
                state.value = (_rotated(state.value ^ _scrambled(word), 13) * 5 + 0xE6546B64) & _LOW_HALF
            rest = Variable(0)
            for offset in loop(end_of_words, length):
                rest.value |= message[offset].to("int64") << 8 * (offset - end_of_words)
            mixed = state.value ^ _scrambled(rest.value) ^ (length & _LOW_HALF)
            mixed = (mixed ^ (mixed >> 16)) * 0x85EBCA6B & _LOW_HALF
            mixed = (mixed ^ (mixed >> 13)) * 0xC2B2AE35 & _LOW_HALF
            y[number] = mixed ^ (mixed >> 16)

    return emitted_step(HashArguments, "uint8", hash_messages)


def _rotated(word: Value, bits: int) -> Value:
    return ((word << bits) | (word >> (32 - bits))) & _LOW_HALF


def _scrambled(word: Value) -> Value:
    return _rotated(word * 0xCC9E2D51 & _LOW_HALF, 15) * 0x1B873593 & _LOW_HALF
