"""Kernel ids: the names by which users, pins and perf records refer to a kernel."""

from typing import NamedTuple

from kernelbay.errors import NoKernelError


class KernelId(NamedTuple):
    """The parts of an id. Its text joins them with slashes, as in `ref/Add/cpu/float32/plain/numpy`."""

    backend: str
    op: str
    """The operator's name, after its domain if it has one."""
    device: str
    dtype: str
    layout: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "KernelId":
        """The id that `text` spells. It need not be that of an installed kernel."""
        parts = text.split("/")
        if len(parts) != len(cls._fields):
            raise NoKernelError(f"{text!r} is not a kernel id: backend/operator/device/dtype/layout/name")
        return cls(*parts)

    def __str__(self) -> str:
        return "/".join(self)
