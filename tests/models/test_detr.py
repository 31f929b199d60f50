"""An export of DETR: a convolutional backbone, masks that are resized, and an encoder with a decoder."""

import numpy as np
import pytest

import kernelbay
from onnx_helpers import assert_agrees

pytestmark = pytest.mark.torch


def test_it_agrees_with_onnx_runtime(tmp_path):
    import torch
    from transformers import DetrForObjectDetection

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

        def forward(self, pixels, mask):
            found = self.detr(pixel_values=pixels, pixel_mask=mask)
            return found.logits, found.pred_boxes

    pixels = np.random.default_rng(0).standard_normal((1, 3, 224, 288), np.float32)
    mask = np.ones((1, 224, 288), np.int64)
    mask[..., 230:] = 0
    path = str(tmp_path / "detr.onnx")
    sample = (torch.from_numpy(pixels), torch.from_numpy(mask))
    torch.onnx.export(Detector().eval(), sample, path, input_names=["pixels", "mask"], dynamo=False)
    assert_agrees(kernelbay.runtime, path, {"pixels": pixels, "mask": mask}, 1e-4)
