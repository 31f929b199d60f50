"""A "gemm" delegate dressed as a kernel of an operator of its own, so that the kit can try it directly."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from typing import Any

from kernelbay.errors import ShapeError
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.gemm import Epilogue, GemmProblem, GemmRoutine, Matrices
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.kernels.steps import Address, NativeLaunch
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Emit, Input, coefficient, operator
from kernelbay.ops.fused import ACTIVATIONS, PARAMETERS, activated, check_parameters, with_terms
from kernelbay.ops.shapes import broadcast_strides
from kernelbay.ops.standard.products import matmul
from kernelbay.tensors import NUMBERS, Spec, Tensor

_SIZES = [(1, 1, 1), (1, 70, 33), (5, 7, 1), (6, 16, 64), (7, 19, 65), (29, 33, 15)]


def _cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n)) for m, k, n in _SIZES)
    yield Case((3, 5, 4), (4, 6))
    yield Case((5, 4), (3, 4, 6))
    yield Case((2, 1, 5, 4), (3, 4, 6))
    for m, alpha in product((1, 7), (1.0, -0.5)):
        yield Case((m, 9), (9, 21), (21,), None if alpha == 1 else (m, 21), alpha=alpha)
    yield Case((2, 5, 9), (9, 21), None, (2, 5, 21), activation="Relu")
    yield Case((7, 9), (9, 21), (21,), activation="Clip", parameters=[-0.5, 1.0])
    yield Case((7, 9), (9, 21), (21,), activation="LeakyRelu", parameters=[0.1])


def _decompose(
    emit: Emit, a: Tensor, b: Tensor, bias: Tensor, residual: Tensor, *, alpha: float, **activation: Any
) -> Tensor:
    c = emit("MatMul", a, b)
    if alpha != 1:
        c = emit("Mul", c, alpha)
    return activated(emit, with_terms(emit, c, bias, residual), **activation)


@operator(
    "gemm",
    [
        Input("a", NUMBERS),
        Input("b", NUMBERS),
        Input("bias", NUMBERS, optional=True),
        Input("residual", NUMBERS, optional=True),
    ],
    domain="delegate",
    attributes={
        "alpha": coefficient(1.0),
        "activation": Attribute("str", None, choices=(*ACTIVATIONS, *PARAMETERS)),
        "parameters": Attribute("floats", ()),
    },
    family="product",
    cases=_cases,
    work=matmul.work,
    decompose=_decompose,
)
def gemm(a: Spec, b: Spec, bias: Spec | None, residual: Spec | None, **attributes: Any) -> Spec:
    """c = activation(alpha · a · b + bias + residual)"""
    check_parameters(attributes["activation"], attributes["parameters"])
    product = matmul.infer(a, b)
    assert isinstance(product, Spec)
    if (bias and bias.shape != product.shape[-1:]) or (residual and residual.shape != product.shape):
        raise ShapeError("bias must be one row of the result, and residual have its shape")
    return product


class GemmKernel(Kernel):
    """The operator `gemm`, computed by one delegate and nothing else."""

    op = gemm.name
    domain = gemm.domain

    def __init__(self, delegate: Delegate, context: Context) -> None:
        self.name = f"{delegate.implementation}:{delegate.tag}"
        self.device = delegate.device
        self.dtypes = [delegate.dtype or "float32"]
        self._delegate = delegate
        self._context = context

    def _routine(self, call: Call) -> GemmRoutine:
        routine: GemmRoutine = self._delegate.factory(self._context, call.dtype)
        return routine

    def declines(self, call: Call) -> str | None:
        routine = self._routine(call)
        problem = _problem(call)
        if problem.epilogue != Epilogue() and not routine.has_epilogue:
            return "has no epilogue"
        if any(spec and spec.strided for spec in call.inputs[2:]):
            return "an epilogue's inputs are contiguous"
        if self._delegate.tag == "vector" and 1 not in (problem.m, problem.n):
            return "is for one row or column"
        return routine.declines(problem)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return self._routine(call).configs(_problem(call))

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return self._routine(call).packing(record)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        b = call.input(1).value
        return self._routine(call).pack(b, record) if b is not None and b.ndim == 2 else None

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        self._routine(call).add_steps(launch, _problem(call), prepared, record)
        return launch


def _problem(call: Call) -> GemmProblem:
    """The call as a delegate takes it."""
    a = call.input(0)
    b = call.input(1)
    *batch, m, n = call.outputs[0].shape

    def matrices(position: int, spec: Spec) -> Matrices:
        batch_strides = broadcast_strides(spec, (*batch, *spec.shape[-2:]))[:-2]
        return Matrices(Address.input(position), spec.strides[-2], spec.strides[-1], batch_strides)

    bias, residual = (Address.input(position) if call.inputs[position] else None for position in (2, 3))
    epilogue = Epilogue(bias=bias, residual=residual, **call.attributes)
    return GemmProblem(
        batch=tuple(batch),
        m=m,
        n=n,
        k=a.shape[-1],
        a=matrices(0, a),
        b=matrices(1, b),
        c=Address.output(),
        constant_b=b.value is not None and b.ndim == 2,
        epilogue=epilogue,
    )
