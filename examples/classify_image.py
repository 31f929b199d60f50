"""Name what a picture shows, with microsoft/resnet-50 from the Hugging Face hub (a 100 MB download).

    python examples/classify_image.py picture.jpg

The hub has no ONNX file of it, so the first run exports one, which needs `pip install ".[models]"`.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from platformdirs import user_cache_path

from kernelbay import Array, runtime

NAME = "microsoft/resnet-50"
# The model was trained on squares of this side, cut from the middle of a picture and normalised by channel.
SIDE = 224
KEPT_SHARE = 0.875
MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])


def model_file() -> Path:
    """Return the path of the ONNX file, which the first call exports."""
    path = user_cache_path("kernelbay-examples", appauthor=False, ensure_exists=True) / "resnet-50.onnx"
    if not path.exists():
        import torch
        from transformers import AutoModelForImageClassification

        module = AutoModelForImageClassification.from_pretrained(NAME).eval()
        # The file gets its name only once it is whole, so an export that is stopped leaves nothing behind.
        with TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name)
            torch.onnx.export(
                module, (torch.zeros(1, 3, SIDE, SIDE),), partial, input_names=["pixels"], dynamo=False
            )
            partial.replace(path)
    return path


def pixels_of(path: Path) -> Array:
    """Return the middle of the picture, upright and normalised, with the shape [1, 3, 224, 224]."""
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
        square = ImageOps.fit(upright, (SIDE, SIDE), bleed=(1 - KEPT_SHARE) / 2)
    normalised = (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION
    channels_first = normalised.transpose(2, 0, 1)
    return channels_first[np.newaxis]


def main() -> None:
    parser = argparse.ArgumentParser(description="Name what a picture shows.")
    parser.add_argument("picture", type=Path)
    try:
        pixels = pixels_of(parser.parse_args().picture)
    except OSError as error:
        parser.error(str(error))
    labels = json.loads(Path(hf_hub_download(NAME, "config.json")).read_bytes())["id2label"]

    model = runtime.load(model_file())
    (logits,) = model.run({"pixels": pixels}).values()
    chances = runtime.run("Softmax", [logits[0]])
    likeliest_first = np.argsort(-chances)
    for label in likeliest_first[:5]:
        print(f"{chances[label]:6.1%}  {labels[str(label)]}")


if __name__ == "__main__":
    main()
