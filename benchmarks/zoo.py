"""The benchmarks' models: fetched from the Hugging Face hub, or exported from PyTorch and kept in a cache."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

FOLDER = Path(os.environ.get("KERNELBAY_MODELS") or user_cache_path("kernelbay-benchmarks", appauthor=False))

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-tokenizer": ("Xenova/all-MiniLM-L6-v2", "tokenizer.json"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def _export_image_model(module: Any, path: Path, *, dynamo: bool, free_size: bool = False) -> None:
    import torch

    axes = {0: "batch", 2: "height", 3: "width"} if free_size else {0: "batch"}
    options = {} if dynamo else {"dynamic_axes": {"pixels": axes}}
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(module.eval(), example, path, input_names=["pixels"], dynamo=dynamo, **options)


def _classifier(name: str, *, dynamo: bool) -> Callable[[Path], None]:
    def export(path: Path) -> None:
        from transformers import AutoModelForImageClassification

        _export_image_model(AutoModelForImageClassification.from_pretrained(name), path, dynamo=dynamo)

    return export


def _torchvision(name: str) -> Callable[[Path], None]:
    """Seeded random weights, with the statistics of each BatchNorm taken from random pictures."""

    def export(path: Path) -> None:
        import torch
        import torchvision

        torch.manual_seed(0)
        module = torchvision.models.get_model(name)
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        with torch.no_grad():
            module.train()(torch.randn(4, 3, 224, 224))
        _export_image_model(module, path, dynamo=False, free_size=True)

    return export


def _encoder(name: str, *, dynamo: bool) -> Callable[[Path], None]:
    def export(path: Path) -> None:
        import torch
        from transformers import AutoModel

        names = ["input_ids", "attention_mask"]
        example = {key: torch.ones(2, 16, dtype=torch.int64) for key in names}
        axes = {key: {0: "batch", 1: "tokens"} for key in names}
        options = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": axes, "input_names": names}

        class Encoder(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = AutoModel.from_pretrained(name)

            def forward(self, input_ids: Any, attention_mask: Any) -> Any:
                return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

        torch.onnx.export(Encoder().eval(), tuple(example.values()), path, dynamo=dynamo, **options)

    return export


EXPORTS = {
    "vit": _classifier("google/vit-base-patch16-224", dynamo=True),
    "resnet50": _classifier("microsoft/resnet-50", dynamo=False),
    "resnet18": _torchvision("resnet18"),
    "mobilenet_v2": _torchvision("mobilenet_v2"),
    "distilbert": _encoder("distilbert/distilbert-base-uncased", dynamo=True),
    "e5-small": _encoder("intfloat/e5-small-v2", dynamo=False),
}


def fetch(name: str) -> Path:
    """The model's file. An export runs in a process of its own, so that PyTorch stays out of this one."""
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*DOWNLOADS[name]))
    path = FOLDER / name / "model.onnx"
    if not path.exists():
        subprocess.run([sys.executable, __file__, name], check=True, stdout=sys.stderr)
    return path


if __name__ == "__main__":
    partial = FOLDER / f"{sys.argv[1]}.partial"
    partial.mkdir(parents=True, exist_ok=True)
    EXPORTS[sys.argv[1]](partial / "model.onnx")
    partial.rename(FOLDER / sys.argv[1])
