"""The benchmarks' models: fetched from the Hugging Face hub, or exported from PyTorch and kept in a cache."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
FOLDER = Path(os.environ.get("KERNELBAY_MODELS") or user_cache_path("kernelbay-benchmarks", appauthor=False))

Export = Callable[[Path], None]
"""Writes a model to the path that it is given."""

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "minilm-tokenizer": ("Xenova/all-MiniLM-L6-v2", "tokenizer.json"),
    "kokoro-published": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def _export_image_model(module: Any, path: Path, *, dynamo: bool, free_size: bool = False) -> None:
    import torch

    axes = {0: "batch", 2: "height", 3: "width"} if free_size else {0: "batch"}
    options = {} if dynamo else {"dynamic_axes": {"pixels": axes}}
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(module.eval(), example, path, input_names=["pixels"], dynamo=dynamo, **options)


def _classifier(name: str, *, dynamo: bool) -> Export:
    def export(path: Path) -> None:
        from transformers import AutoModelForImageClassification

        _export_image_model(AutoModelForImageClassification.from_pretrained(name), path, dynamo=dynamo)

    return export


def _torchvision(name: str) -> Export:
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


def _encoder(name: str, *, dynamo: bool) -> Export:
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


def _speech_recogniser(path: Path) -> None:
    """The whole of wav2vec2-base, with its trained weights, for two seconds of sound."""
    import torch
    from transformers import Wav2Vec2ForCTC

    module = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    example = (torch.zeros(1, 32_000),)
    torch.onnx.export(module, example, path, input_names=["sound"], opset_version=18, dynamo=False)


def _with_optimum(name: str, task: str, main_file: str = "model.onnx") -> Export:
    """It needs the `libraries` extra, in an environment of its own."""

    def export(path: Path) -> None:
        from optimum.exporters.onnx import main_export

        main_export(name, path.parent, task=task, do_validation=False)
        path.with_name(main_file).rename(path)

    return export


def _network(name: str) -> Export:
    """One of the functions in `networks`."""

    def export(path: Path) -> None:
        import networks

        networks.export(getattr(networks, name), path)

    return export


def _kokoro(path: Path) -> None:
    """Kokoro, with the input of its vocoder as a first output, by which the engines are compared.

    Its sound cannot be compared. The vocoder takes phases near ±π, whose signs rounding decides, so ONNX
    Runtime's own samples differ by a quarter with and without its optimiser.
    """
    import onnx

    model = onnx.load(fetch("kokoro-published"))
    features = "/decoder/decoder/generator/LeakyRelu_output_0"
    model.graph.output.insert(0, onnx.helper.make_tensor_value_info(features, onnx.TensorProto.FLOAT, None))
    onnx.save(model, path)


def _silero_vad(path: Path) -> None:
    """The model comes in its makers' package."""
    shutil.copy(Path(find_spec("silero_vad").origin).parent / "data" / "silero_vad.onnx", path)


def _light(name: str) -> Export:
    """One of onnx's networks, whose weights are all ConstantOfShape, with seeded random ones instead."""

    def export(path: Path) -> None:
        import onnx

        model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
        graph = model.graph
        random = np.random.default_rng(0)
        shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
            shape = tuple(shapes[node.input[0]])
            if len(shape) > 1:  # He's scale keeps the activations' size
                fan_in = max(shape[-1], np.prod(shape[1:]))
                weights = random.standard_normal(shape, np.float32) * np.sqrt(2 / fan_in)
            else:  # positive, since some are variances
                weights = random.uniform(0.4, 0.8, shape)
            graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), node.output[0]))
            graph.node.remove(node)
        if graph.node[-1].op_type == "Softmax":  # logits tell more when outputs are compared
            graph.node[-1].op_type = "Identity"
            del graph.node[-1].attribute[:]
        constants = {tensor.name for tensor in graph.initializer}
        for value in [value for value in graph.input if value.name in constants]:
            graph.input.remove(value)
        model.ir_version = 7
        onnx.save(model, path)

    return export


def _optimised(name: str, kind: str, *, heads: int, width: int) -> Export:
    """Another of these models, after ONNX Runtime's optimiser for transformers."""

    def export(path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(fetch(name)), kind, heads, width).save_model_to_file(str(path))

    return export


def _half_minilm(path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(fetch("minilm")), keep_io_types=True), path)


def _quantised_resnet(path: Path) -> None:
    from onnxruntime import quantization

    pictures = iter(np.random.default_rng(1).standard_normal((8, 1, 3, 224, 224), np.float32))

    class Pictures(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(({"pixels": picture} for picture in pictures), None)

    quantization.quant_pre_process(fetch("resnet50"), path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path, path, Pictures(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def _lstm(path: Path) -> None:
    import torch

    torch.manual_seed(0)
    example = (torch.zeros(100, 1, 256),)
    options = {"input_names": ["steps"], "dynamic_axes": {"steps": {1: "batch"}}}
    torch.onnx.export(torch.nn.LSTM(256, 256, 2).eval(), example, path, dynamo=False, **options)


def _decoder(precision: str) -> Export:
    """SmolLM2, by ONNX Runtime's model builder."""

    def export(path: Path) -> None:
        from huggingface_hub import snapshot_download

        source = snapshot_download(SMOLLM2)
        builder = Path(find_spec("onnxruntime_genai").origin).with_name("models") / "builder.py"
        options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run(
            [sys.executable, builder, "-i", source, "-o", ".", *options], cwd=path.parent, check=True
        )

    return export


def _decoder_as_gguf(path: Path) -> None:
    from huggingface_hub import snapshot_download
    from llama_cpp_peer import write_q4_0

    write_q4_0(Path(snapshot_download(SMOLLM2)), path)


LIGHT = [
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
]
NETWORKS = [
    "deberta",
    "efficientnet",
    "llama",
    "message_passing",
    "mobilenet_v2",
    "perceptron",
    "rt_detr",
    "segformer",
    "swin",
    "t5_encoder",
    "unet3d",
    "vit_b16",
    "vocoder",
    "wav2vec2",
    "yolo",
]
EXPORTS = {
    **{name: _network(name) for name in NETWORKS},
    **{f"light_{name}": _light(name) for name in LIGHT},
    "minilm-optimised": _optimised("minilm", "bert", heads=12, width=384),
    "vit-optimised": _optimised("vit", "vit", heads=12, width=768),
    "minilm-float16": _half_minilm,
    "resnet50-int8": _quantised_resnet,
    "lstm": _lstm,
    "smollm2": _decoder("fp32"),
    "smollm2-int4": _decoder("int4"),
    "smollm2-gguf": _decoder_as_gguf,
    "distilgpt2": _with_optimum("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper_tiny": _with_optimum(
        "openai/whisper-tiny", "automatic-speech-recognition-with-past", main_file="decoder_model_merged.onnx"
    ),
    "vit": _classifier("google/vit-base-patch16-224", dynamo=True),
    "resnet50": _classifier("microsoft/resnet-50", dynamo=False),
    "resnet18": _torchvision("resnet18"),
    "wav2vec2-trained": _speech_recogniser,
    "kokoro": _kokoro,
    "silero_vad": _silero_vad,
    "distilbert": _encoder("distilbert/distilbert-base-uncased", dynamo=True),
    "e5-small": _encoder("intfloat/e5-small-v2", dynamo=False),
}


def fetch(name: str) -> Path:
    """The model's file. An export runs in a process of its own, so that PyTorch stays out of this one."""
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*DOWNLOADS[name]))
    path = FOLDER / name / _file_name(name)
    if not path.exists():
        subprocess.run([sys.executable, __file__, name], check=True, stdout=sys.stderr)
    return path


def _file_name(name: str) -> str:
    return "model.gguf" if name.endswith("-gguf") else "model.onnx"


def _export(name: str) -> None:
    # The folder gets its name last, so that an interrupted export is not taken for a whole one.
    partial = FOLDER / f"{name}.partial"
    partial.mkdir(parents=True, exist_ok=True)
    EXPORTS[name](partial / _file_name(name))
    partial.rename(FOLDER / name)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        _export(argument)
