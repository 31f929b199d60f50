"""Networks of many kinds with seeded random weights, for `zoo` to export. This module needs PyTorch.

Each public function gives a network and example inputs by name. Where a network only repeats one layer, it
has fewer of them than the published model, at the published width.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

Network = tuple[nn.Module, dict[str, Tensor]]

_PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose3d)
_VOCABULARY = 32_000


def export(make: Callable[[], Network], path: Path) -> None:
    """Write a network to an ONNX file, for inputs of the example's shapes."""
    torch.manual_seed(0)
    module, example = make()
    inputs = tuple(example.values())
    with torch.no_grad():
        _calibrate(module.eval(), inputs)
        torch.onnx.export(module, inputs, path, input_names=list(example), opset_version=18, dynamo=False)


def _calibrate(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Run the network once, and give each product on the way weights that make its output's variance 1.

    The libraries' own random weights are made for training. In a deep network they let the activations vanish
    or explode, and then comparing the engines' outputs would prove nothing.
    """
    # T5 does not scale its attention scores, and relies on small weights for the queries instead.
    keeps_weights = {layer for name, layer in module.named_modules() if name.endswith("SelfAttention.q")}

    def rescale(layer: Any, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if layer in keeps_weights or parametrize.is_parametrized(layer):
            return output
        if layer.bias is not None:
            layer.bias.normal_(std=0.1)
        layer.weight.normal_()
        layer.weight /= layer.forward(*arguments).std()
        return layer.forward(*arguments)

    products = [layer for layer in module.modules() if isinstance(layer, _PRODUCTS)]
    hooks = [layer.register_forward_hook(rescale) for layer in products]
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm | nn.GroupNorm):
            layer.weight.uniform_(0.8, 1.2)
            layer.bias.normal_(std=0.1)
    module(*inputs)
    for hook in hooks:
        hook.remove()


# Models of the transformers library


class _FirstOutput(nn.Module):
    """Calls a model of the transformers library by keywords, and keeps only its main output."""

    def __init__(self, model: nn.Module, *keywords: str) -> None:
        super().__init__()
        self.model = model
        self.keywords = keywords

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.keywords, inputs)))[0]


def _on_tokens(model: nn.Module, batch: int, length: int) -> Network:
    ids = torch.randint(_VOCABULARY, (batch, length))
    mask = torch.ones_like(ids)
    mask[-1, -1] = 0  # With no padding in the example, the export might leave the mask out.
    example = {"input_ids": ids, "attention_mask": mask}
    return _FirstOutput(model, *example), example


def _pictures(side: int) -> dict[str, Tensor]:
    return {"pixels": torch.randn(1, 3, side, side)}


def _on_pictures(model: nn.Module, side: int) -> Network:
    return _FirstOutput(model, "pixel_values"), _pictures(side)


def deberta() -> Network:
    """Four layers of DeBERTa-v3-xsmall."""
    config = transformers.DebertaV2Config(
        vocab_size=_VOCABULARY,
        hidden_size=384,
        intermediate_size=1536,
        num_attention_heads=6,
        num_hidden_layers=4,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
    )
    return _on_tokens(transformers.DebertaV2Model(config), batch=2, length=128)


def t5_encoder() -> Network:
    """The encoder of flan-t5-small."""
    config = transformers.T5Config(d_ff=1024, num_heads=6, num_layers=8, feed_forward_proj="gated-gelu")
    return _on_tokens(transformers.T5EncoderModel(config), batch=2, length=128)


def llama() -> Network:
    """Four layers of SmolLM2-135M, without the product that gives the logits."""
    config = transformers.LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        num_hidden_layers=4,
        use_cache=False,
    )
    model = transformers.LlamaModel(config)

    class Prompt(nn.Module):
        """Makes the causal mask itself, because the library's way of making it cannot be traced."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
            positions = torch.arange(input_ids.shape[1])
            visible = (positions <= positions[:, None]) & attention_mask[:, None, None].bool()
            mask = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
            return self.model(input_ids=input_ids, attention_mask=mask)[0]

    _, example = _on_tokens(model, batch=1, length=256)
    return Prompt(), example


def swin() -> Network:
    return _on_pictures(
        transformers.SwinForImageClassification(transformers.SwinConfig(num_labels=1000)), 224
    )


def vit_b16() -> Network:
    config = transformers.ViTConfig(num_labels=1000)
    return _on_pictures(transformers.ViTForImageClassification(config), 224)


def segformer() -> Network:
    config = transformers.SegformerConfig(num_labels=150)
    return _on_pictures(transformers.SegformerForSemanticSegmentation(config), 512)


def efficientnet() -> Network:
    config = transformers.EfficientNetConfig(
        image_size=224, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, num_labels=1000
    )
    model = transformers.EfficientNetForImageClassification(config)
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # The library's window is larger than the picture.
    return _on_pictures(model, 224)


def mobilenet_v2() -> Network:
    config = transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    return _on_pictures(transformers.MobileNetV2ForImageClassification(config), 224)


def wav2vec2() -> Network:
    """The feature extractor and four layers of wav2vec2-base, on two seconds of sound."""
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(num_hidden_layers=4))
    return _FirstOutput(model, "input_values"), {"sound": torch.randn(1, 32_000)}


def vocoder() -> Network:
    """HiFi-GAN V2, on 128 frames."""
    config = transformers.SpeechT5HifiGanConfig(
        upsample_initial_channel=128,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        normalize_before=False,
    )
    return transformers.SpeechT5HifiGan(config), {"spectrogram": torch.randn(1, 128, 80)}


def rt_detr() -> Network:
    """RT-DETR with a ResNet-18 backbone."""
    backbone = transformers.RTDetrResNetConfig(
        depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=80,
    )

    class Detector(nn.Module):
        """The first output is each class's best score, since rounding may reorder the queries."""

        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.RTDetrForObjectDetection(config)

        def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
            found = self.model(pixel_values=pixels)
            return found.logits.amax(1), found.logits, found.pred_boxes

    return Detector(), _pictures(320)


# A detector like YOLOv8n


def _convolution(before: int, after: int, window: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, window, stride, padding=window // 2), nn.SiLU())


class _PartialStage(nn.Module):
    """Half of the channels go through a chain of bottlenecks, and every result on the way is joined."""

    def __init__(self, before: int, after: int, depth: int = 1, *, residual: bool = False) -> None:
        super().__init__()
        half = after // 2
        self.first = _convolution(before, after, window=1)
        self.chain = nn.ModuleList(
            nn.Sequential(_convolution(half, half), _convolution(half, half)) for _ in range(depth)
        )
        self.last = _convolution((2 + depth) * half, after, window=1)
        self.half_width = half
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).split(self.half_width, dim=1))
        for bottleneck in self.chain:
            result = bottleneck(parts[-1])
            parts.append(parts[-1] + result if self.residual else result)
        return self.last(torch.cat(parts, dim=1))


class _PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _convolution(width, width // 2, window=1)
        self.last = _convolution(2 * width, width, window=1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, stride=1, padding=2))
        return self.last(torch.cat(parts, dim=1))


def _downward_stage(before: int, after: int, depth: int) -> nn.Module:
    return nn.Sequential(
        _convolution(before, after, stride=2), _PartialStage(after, after, depth, residual=True)
    )


def _head(before: int, width: int) -> nn.Module:
    return nn.Sequential(_convolution(before, width), _convolution(width, width), nn.Conv2d(width, width, 1))


class _Yolo(nn.Module):
    BINS = 16
    """Each side of a box is predicted as a distribution over this many distances."""
    CLASSES = 80

    def __init__(self) -> None:
        super().__init__()
        self.to_fine = nn.Sequential(
            _convolution(3, 16, stride=2), _downward_stage(16, 32, 1), _downward_stage(32, 64, 2)
        )
        self.to_middle = _downward_stage(64, 128, 2)
        self.to_coarse = nn.Sequential(_downward_stage(128, 256, 1), _PoolingPyramid(256))
        self.middle_from_coarse = _PartialStage(256 + 128, 128)
        self.fine_from_middle = _PartialStage(128 + 64, 64)
        self.shrink_fine = _convolution(64, 64, stride=2)
        self.middle_from_fine = _PartialStage(64 + 128, 128)
        self.shrink_middle = _convolution(128, 128, stride=2)
        self.coarse_from_middle = _PartialStage(128 + 256, 256)
        self.box_heads = nn.ModuleList(_head(width, 4 * self.BINS) for width in (64, 128, 256))
        self.class_heads = nn.ModuleList(_head(width, self.CLASSES) for width in (64, 128, 256))
        self.expectation = nn.Conv2d(self.BINS, 1, 1, bias=False)

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.to_fine(pixels)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.middle_from_coarse(torch.cat([functional.interpolate(coarse, None, 2.0), middle], 1))
        fine = self.fine_from_middle(torch.cat([functional.interpolate(middle, None, 2.0), fine], 1))
        middle = self.middle_from_fine(torch.cat([self.shrink_fine(fine), middle], 1))
        coarse = self.coarse_from_middle(torch.cat([self.shrink_middle(middle), coarse], 1))
        levels = [
            torch.cat([box_head(level), class_head(level)], 1).flatten(2)
            for level, box_head, class_head in zip((fine, middle, coarse), self.box_heads, self.class_heads)
        ]
        bins, scores = torch.cat(levels, 2).split([4 * self.BINS, self.CLASSES], dim=1)
        distributions = bins.reshape(1, 4, self.BINS, -1).transpose(1, 2).softmax(1)
        near, far = self.expectation(distributions).reshape(1, 4, -1).split(2, dim=1)
        return torch.cat([(far - near) / 2, far + near, scores.sigmoid()], 1)


def yolo() -> Network:
    return _Yolo(), _pictures(640)


# Small networks of other kinds


def _volume_block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (before, after):
        layers += [
            nn.Conv3d(width, after, 3, padding=1),
            nn.InstanceNorm3d(after, affine=True),
            nn.LeakyReLU(),
        ]
    return nn.Sequential(*layers)


class _UNet3d(nn.Module):
    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.first = _volume_block(1, widths[0])
        self.down = nn.ModuleList(_volume_block(narrow, wide) for narrow, wide in pairwise(widths))
        rising = list(pairwise(reversed(widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.up = nn.ModuleList(_volume_block(2 * narrow, narrow) for _, narrow in rising)
        self.last = nn.Conv3d(widths[0], classes, 1)

    def forward(self, volume: Tensor) -> Tensor:
        x = self.first(volume)
        skipped = []
        for block in self.down:
            skipped.append(x)
            x = block(functional.max_pool3d(x, 2))
        for enlarge, block in zip(self.enlarge, self.up):
            x = block(torch.cat([enlarge(x), skipped.pop()], 1))
        return self.last(x)


def unet3d() -> Network:
    return _UNet3d(widths=(16, 32, 64), classes=3), {"volume": torch.randn(1, 1, 32, 48, 48)}


class _MessagePassing(nn.Module):
    """In each layer, every node sums the messages that its incoming edges bring."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.messages = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.updates = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        sources, targets = edges[0], edges[1]
        for message, update in zip(self.messages, self.updates):
            sent = message(features)[sources]
            received = torch.zeros_like(features).scatter_add(0, targets[:, None].expand_as(sent), sent)
            features = torch.relu(update(features) + received)
        return features


def message_passing() -> Network:
    example = {"features": torch.randn(20_000, 64), "edges": torch.randint(20_000, (2, 200_000))}
    return _MessagePassing(width=64, depth=2), example


def perceptron() -> Network:
    layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)
    return nn.Sequential(*layers), {"row": torch.randn(1, 32)}
