"""The CUDA backend against PyTorch on one GPU. It needs no network: the weights are random."""

import copy
import io
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from harness import median_seconds, print_heading, print_row
from torch import nn

import kernelbay_cuda
import kernelbay_ref
from kernelbay import Op, Runtime

ROWS = (16_384, 4096)
SIDE = 4096


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(channels, width, size=1),
            nn.ReLU(),
            convolution(width, width, size=3, stride=stride),
            nn.ReLU(),
            convolution(width, 4 * width, size=1),
        )
        if channels == 4 * width:
            self.shortcut = nn.Identity()
        else:
            self.shortcut = convolution(channels, 4 * width, size=1, stride=stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def convolution(channels: int, filters: int, *, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, filters, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(filters)
    )


def resnet50() -> nn.Module:
    layers = [convolution(3, 64, size=7, stride=2), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
    channels = 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for number in range(count):
            stride = 2 if number == 0 and width > 64 else 1
            layers.append(Bottleneck(channels, width, stride))
            channels = 4 * width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]
    return nn.Sequential(*layers)


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(384, 384) for _ in range(4))
        self.first_norm, self.second_norm = nn.LayerNorm(384), nn.LayerNorm(384)
        self.feed_forward = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = (linear(x).view(len(x), -1, 12, 32).transpose(1, 2) for linear in (self.q, self.k, self.v))
        attended = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.out(attended))
        return self.second_norm(x + self.feed_forward(x))


def minilm() -> nn.Module:
    layers = [nn.Embedding(30_522, 384), nn.LayerNorm(384)]
    layers += [EncoderLayer() for _ in range(6)]
    return nn.Sequential(*layers)


def exported(module: nn.Module, example: torch.Tensor) -> bytes:
    file = io.BytesIO()
    torch.onnx.export(module.eval(), (example,), file, input_names=["x"], dynamo=False)
    return file.getvalue()


def seconds(work: Callable[[], Any]) -> float:
    def work_and_wait() -> None:
        work()
        torch.cuda.synchronize()

    work()  # The first call compiles.
    return median_seconds(work_and_wait, 0.3)


def row(name: str, figure: float, target: str) -> None:
    print_row(name, f"{figure:.2f}", target)


def operators(runtime: Runtime) -> None:
    x, y, weights = (torch.randn(shape, device="cuda") for shape in (ROWS, ROWS, ROWS[1:]))
    bandwidth = 2 / seconds(partial(y.copy_, x))  # in tensors a second: a copy reads one and writes one
    for op, inputs, tensors_moved in [
        (Op("Add"), [x, y], 3),
        (Op("Gelu"), [x], 2),
        (Op("Softmax"), [x], 2),
        (Op("LayerNormalization"), [x, weights, weights], 2),
        (Op("ReduceSum", axes=[1]), [x], 1),
        (Op("Transpose"), [x], 2),
    ]:
        share = tensors_moved / seconds(partial(runtime.run, op, inputs)) / bandwidth
        row(f"{op.name}: share of copy bandwidth", share, "≥ 0.8")
    a, b = torch.randn(2, SIDE, SIDE, device="cuda")
    ours = partial(runtime.run, "MatMul", [a, b], kernel="cuda/MatMul/cuda/float32/plain/tiled")
    torch.testing.assert_close(torch.from_dlpack(ours()), a @ b, atol=1e-2, rtol=1e-4)
    share = seconds(partial(torch.matmul, a, b)) / seconds(ours)
    row(f"MatMul {SIDE}³: share of cuBLAS's speed", share, "≥ 0.6")


def overheads(runtime: Runtime) -> None:
    """These are whole calls on tiny tensors, with the GPU's work and the wait for it."""
    x = runtime.run("Neg", [torch.randn(1, 8, device="cuda")])
    add = partial(runtime.run, "Add", [x, x])
    add()
    row("A repeated Add on 8 floats, µs", median_seconds(add, 0.3) * 1e6, "≤ 30")
    example = torch.randn(1, 8)
    run = partial(runtime.load(exported(nn.Linear(8, 8), example)).run, {"x": example.numpy()})
    run()
    row("A replayed model of one layer, µs", median_seconds(run, 0.3) * 1e6, "≤ 60")


def model(module: nn.Module, example: torch.Tensor, name: str, arithmetic: str) -> None:
    """Both engines take the input from the GPU and leave the result there. PyTorch is eager."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = arithmetic == "TF32"
    module, example = copy.deepcopy(module).eval().cuda(), example.cuda()
    with torch.inference_mode():
        exact = copy.deepcopy(module).double()(example.double() if example.is_floating_point() else example)
    if arithmetic == "float16":
        module = module.half()
        example = example.half() if example.is_floating_point() else example
    runtime = gpu_runtime(precision="high" if arithmetic == "TF32" else "highest")
    loaded = runtime.load(exported(module, example))
    feeds = {"x": example}

    def eager() -> torch.Tensor:
        with torch.inference_mode():
            return module(example)

    def error_of(result: torch.Tensor) -> str:
        return f"{float((result - exact).norm() / exact.norm()):.0e}"

    [result] = loaded.run(feeds).values()
    assert all(step.device.name == "cuda" for step in loaded.explain(feeds).steps)
    ours, theirs = seconds(partial(loaded.run, feeds)), seconds(eager)
    errors = error_of(torch.from_dlpack(result)), error_of(eager())
    print_row(
        f"{name}, {arithmetic}", f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{ours / theirs:.2f}", *errors
    )


def gpu_runtime(precision: str = "highest") -> Runtime:
    plugins = {"cuda": kernelbay_cuda, "ref": kernelbay_ref}
    return Runtime([], device="cuda", precision=precision, plugins=plugins)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.manual_seed(0)
    print_heading(torch.cuda.get_device_name(), "ours, ms", "PyTorch, ms", "ratio", "our error", "its error")
    for arithmetic in ("float32", "TF32", "float16"):
        for batch in (1, 32):
            model(minilm(), torch.randint(30_522, (batch, 128)), f"MiniLM, {batch}×128", arithmetic)
            model(resnet50(), torch.randn(batch, 3, 224, 224), f"ResNet-50, batch {batch}", arithmetic)
    torch.backends.cuda.matmul.allow_tf32 = False
    print_heading("Operators", "measured", "target")
    overheads(gpu_runtime())
    operators(gpu_runtime())


if __name__ == "__main__":
    main()
