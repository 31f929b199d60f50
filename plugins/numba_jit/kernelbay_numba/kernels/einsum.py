"""Einsum by itself. In a model, a rule replaces it by the same steps, which other rules can then fuse."""

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import GemmProblem, NativeLaunch
from kernelbay.ops import EinsumStep, Shape, dtype_name, einsum_steps, unless_dense
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.gemm import matrices
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.products import add_product, product_records
from kernelbay_numba.steps.reduction import Recipe, add_reduction
from kernelbay_numba.steps.views import View, permuted, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target

_ARITHMETIC = ("ReduceSum", "MatMul", "Mul")


class Einsum(NumbaKernel):
    """Matrix products on the best gemm delegate, which reads transposed operands in place."""

    name = "products"
    dtypes = REALS

    def declines(self, call: Call) -> str | None:
        return "takes no empty input" if any(spec and not spec.size for spec in call.inputs) else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        output = output_view(call)
        values = [input_view(call, position) for position in range(len(call.inputs))]
        steps = einsum_steps(call.attributes["equation"], [view.spec.shape for view in values])
        for number, step in enumerate(steps):
            operands = [values[argument] for argument in step.arguments]
            if step.op not in _ARITHMETIC:
                values.append(_rearranged(launch, target, step, operands[0]))
                continue
            spec = Spec(step.shape, output.spec.dtype)
            is_the_output = all(later.op == "Reshape" for later in steps[number + 1 :])
            values.append(View(output.address, spec) if is_the_output else temporary(launch, spec))
            _add_arithmetic(launch, target, step, operands, values[-1])
        if values[-1].address != output.address:
            add_copy(launch, target, values[-1], output)
        return launch


def _rearranged(launch: NativeLaunch, target: Target, step: EinsumStep, x: View) -> View:
    if step.op == "Transpose":
        return permuted(x, step.axes)
    if step.op == "Diagonal":
        strides = [0] * len(step.shape)
        for axis, stride in zip(step.axes, x.spec.strides):
            strides[axis] += stride
    elif _long_sizes(step.shape) == _long_sizes(x.spec.shape):
        long_strides = (stride for size, stride in zip(x.spec.shape, x.spec.strides) if size > 1)
        strides = [next(long_strides) if size > 1 else 1 for size in step.shape]
    else:
        return View(contiguous(launch, target, x).address, Spec(step.shape, x.spec.dtype))
    return View(x.address, Spec(step.shape, x.spec.dtype, unless_dense(step.shape, tuple(strides))))


def _long_sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]


def _add_arithmetic(
    launch: NativeLaunch, target: Target, step: EinsumStep, operands: list[View], result: View
) -> None:
    if step.op == "ReduceSum":
        add_reduction(launch, target, Recipe("sum"), operands[0], step.axes, result)
    elif step.op == "Mul":
        add_function(launch, target, "Mul", *operands, result)
    else:
        a, b = operands
        batch = step.shape[:-2]
        problem = GemmProblem(
            batch=batch,
            m=step.shape[-2],
            n=step.shape[-1],
            k=a.spec.shape[-1],
            a=matrices(a, batch),
            b=matrices(b, batch),
            c=result.run_time_address,
        )
        record = next(product_records(target.context, dtype_name(result.spec.dtype), problem))
        add_product(launch, target, problem, result.spec.dtype, packed=None, record=record)
