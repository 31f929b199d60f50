"""The "code store" delegate: how a backend's machine code gets into a saved model, and out of it again."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from kernelbay.kernels.kernel import Context
from kernelbay.kernels.tape import Replay, Tape


class CodeStore(Protocol):
    """A module with these functions, which the delegate's factory returns when it is given the context.

    A saved model imports it by its name, without loading any backend. So it should be quick to import.
    A symbol is a name that stands for one routine's code at one level, in every process.
    """

    __name__: str

    def fingerprint(self) -> str:
        """A string that changes whenever saved code, packs or steps may no longer fit the backend."""

    def levels(self) -> Sequence[str]:
        """The levels whose code this machine can run. The first is the one that it compiles for."""

    def recording(self, context: Context) -> AbstractContextManager[Mapping[int, str]]:
        """Gives the symbol of each routine that this thread asks for meanwhile, by its address."""

    def code_of(self, symbol: str, context: Context) -> bytes:
        """The object file of a routine that was recorded."""

    def install(self, code: Mapping[str, bytes]) -> None:
        """Use these object files, by their symbols, in place of compiling."""

    def address_of(self, symbol: str) -> int:
        """The function of a routine that was installed."""

    def replay(self, context: Context, tape: Tape) -> Replay:
        """As the factory of the backend's "replay" delegate."""
