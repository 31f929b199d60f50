"""Every error derives from `KernelbayError` and from the built-in that a caller would expect."""

from collections.abc import Iterable


class KernelbayError(Exception):
    """The base of every error that Kernelbay raises."""


class ShapeError(KernelbayError, ValueError):
    """Shapes that the operator cannot combine."""


class DTypeError(KernelbayError, TypeError):
    """An element type, or a kind of object, that does not fit its position."""


class ArgumentError(KernelbayError, ValueError, TypeError):
    """A wrong attribute, option, feed name or number of inputs."""


class UnknownOperatorError(KernelbayError, ValueError, LookupError):
    """No definition has this name."""


class OutOfRangeError(KernelbayError, IndexError):
    """An index, found in the data, that lies outside its axis."""


class NoKernelError(KernelbayError, ValueError, RuntimeError):
    """Nothing among the allowed kernels can serve the call."""


class KernelError(KernelbayError, RuntimeError):
    """A kernel raised, or returned something other than the operator's outputs."""


class OutOfMemoryError(KernelbayError, MemoryError):
    """The memory for a tensor, a workspace or packed weights could not be had."""


class RunCancelled(KernelbayError, RuntimeError):
    """A model's run was given up because its `should_stop` said so."""


class StreamBusyError(KernelbayError, RuntimeError):
    """A stream was used while another thread was using it."""


class ModelError(KernelbayError, ValueError):
    """A model file that cannot be read or is not a valid graph."""


class PluginError(KernelbayError, ValueError):
    """A plugin offered something that cannot be registered."""


class StoreError(KernelbayError, OSError):
    """The file of perf records cannot be read or written."""


class BackendUnavailable(KernelbayError, RuntimeError):
    """The backend cannot work on this machine. A plugin raises it to step aside without a warning."""


class KernelbayWarning(UserWarning):
    """The category of every warning that Kernelbay gives."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The tail of a message about a misspelt `word`; empty when nothing is close."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def out_of_memory(error: MemoryError, subject: str) -> OutOfMemoryError:
    """Python's own error, saying what the memory was for."""
    cause = f": {error}" if str(error) else ""
    return OutOfMemoryError(f"{subject}: out of memory{cause}")


def at_node(error: KernelbayError | MemoryError, op: str, node: str) -> KernelbayError:
    """The same error, saying which node of a model it came from."""
    if not isinstance(error, KernelbayError):
        return out_of_memory(error, f"{op} (node {node!r})")
    return type(error)(f"{op} (node {node!r}): {str(error).removeprefix(f'{op}: ')}")
