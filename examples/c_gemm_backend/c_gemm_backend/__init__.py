"""A gemm in C, as a delegate. It serves MatMul, Gemm and the rest wherever it wins a tuning."""

import ctypes
import hashlib
from pathlib import Path

import kernelbay
from kernelbay.native import GemmProblem, GemmRoutine, NativeLaunch, Step

LIBRARY = Path(__file__).with_name("libgemm.so")
NR = 16  # as in gemm.c

gemm_step = ctypes.CDLL(str(LIBRARY)).gemm_step


class CGemm(GemmRoutine):
    """It has no epilogue, so a bias or an activation follows as a step of the kernel's own."""

    def declines(self, problem: GemmProblem) -> str | None:
        return "takes no batches" if problem.batch else None

    def add_steps(
        self, launch: NativeLaunch, problem: GemmProblem, packed: None, record: kernelbay.PerfRecord
    ) -> None:
        a, b = problem.a, problem.b
        arguments = [
            *(a.address, b.address, problem.c, problem.m, problem.n, problem.k),
            *(a.row_stride, a.column_stride, b.row_stride, b.column_stride),
        ]
        launch.add(Step(gemm_step, arguments, tasks=-(-problem.n // NR), scratch=problem.k * NR * 4))
        launch.routine = "c_gemm"


@kernelbay.hookimpl
def kernelbay_delegates() -> list[kernelbay.Delegate]:
    return [kernelbay.Delegate("gemm", lambda context, dtype: CGemm(), "c", dtype="float32")]


@kernelbay.hookimpl
def kernelbay_fingerprint() -> str:
    """Other compiler flags give other times, under the same version."""
    return hashlib.sha256(LIBRARY.read_bytes()).hexdigest()[:16]
