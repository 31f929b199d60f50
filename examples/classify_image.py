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
SIDE, CROP = 224, 0.875
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def model_file() -> Path:
    path = user_cache_path("kernelbay-examples", appauthor=False, ensure_exists=True) / "resnet-50.onnx"
    if not path.exists():
        import torch
        from transformers import AutoModelForImageClassification

        module = AutoModelForImageClassification.from_pretrained(NAME).eval()
        with TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name)
            torch.onnx.export(
                module, (torch.zeros(1, 3, SIDE, SIDE),), partial, input_names=["pixels"], dynamo=False
            )
            partial.replace(path)
    return path


def pixels_of(path: Path) -> Array:
    """The middle of the picture, upright, as [1, 3, 224, 224]."""
    with Image.open(path) as picture:
        square = ImageOps.fit(
            ImageOps.exif_transpose(picture).convert("RGB"), (SIDE, SIDE), bleed=(1 - CROP) / 2
        )
    return ((np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Name what a picture shows.")
    parser.add_argument("picture", type=Path)
    try:
        pixels = pixels_of(parser.parse_args().picture)
    except OSError as error:
        parser.error(str(error))
    labels = json.loads(Path(hf_hub_download(NAME, "config.json")).read_bytes())["id2label"]
    (logits,) = runtime.load(model_file()).run({"pixels": pixels}).values()
    chances = runtime.run("Softmax", [logits[0]])
    for label in np.argsort(-chances)[:5]:
        print(f"{chances[label]:6.1%}  {labels[str(label)]}")


if __name__ == "__main__":
    main()
