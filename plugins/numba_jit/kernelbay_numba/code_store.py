"""The "code store" delegate, through which saved models keep this backend's routines. See `CodeStore`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kernelbay import Context
from kernelbay_numba.code import cache, saved
from kernelbay_numba.code.host import host_levels
from kernelbay_numba.fingerprint import source_digest
from kernelbay_numba.levels import Level, level_named
from kernelbay_numba.pool import pool_routines, replay_on_pool
from kernelbay_numba.shortcut import shortcut_routine

fingerprint = source_digest
address_of = saved.address_of
replay = replay_on_pool

_recorded: dict[str, tuple[Level, cache.Key]] = {}
"""What each symbol stands for."""


def levels() -> list[str]:
    return [level.name for level in host_levels()]


@contextmanager
def recording(context: Context) -> Iterator[Mapping[int, str]]:
    symbols: dict[int, str] = {}

    def note(address: int, key: cache.Key, level: Level) -> None:
        if address not in symbols:
            symbols[address] = cache.stored_name(key, level)
            _recorded[symbols[address]] = (level, key)

    with cache.listening(note):
        # These are asked for only once in a process, which may have been long ago.
        pool_routines(context.cache_dir, level_named(context.level))
        shortcut_routine(context.cache_dir, level_named(context.level))
        yield symbols


def code_of(symbol: str, context: Context) -> bytes:
    level, key = _recorded[symbol]
    return cache.machine_code_for(level, context.cache_dir, key)


def install(code: Mapping[str, bytes]) -> None:
    saved.objects.update(code)
