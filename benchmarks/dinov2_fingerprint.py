"""Writes tests/fixtures/dinov2.json: a few of the feature values of `transformers`, which our DINOv2 must reproduce.

Run it in an environment with transformers and PyTorch: python benchmarks/dinov2_fingerprint.py
"""

import json
from pathlib import Path

import numpy as np
import torch
from transformers import Dinov2Model

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fingerprint(model: Dinov2Model, height: int, width: int) -> list[dict]:
    """Blocks 3, 6, 9 and 12 after the final norm, for an image that is resized by 14/16."""
    pixels = np.random.RandomState(0).randint(0, 256, (1, height, width, 3))
    normalized = torch.tensor((pixels / 255 - _MEAN) / _DEVIATION).float().permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(normalized, (height * 14 // 16, width * 14 // 16), mode="bilinear")
    with torch.no_grad():
        states = model(resized, output_hidden_states=True).hidden_states
        maps = [model.layernorm(states[block])[:, 1:].numpy().ravel() for block in (3, 6, 9, 12)]
    indices = np.random.default_rng(0).choice(len(maps[0]), 32, replace=False)
    return [{"indices": indices.tolist(), "values": x[indices].astype(float).round(5).tolist()} for x in maps]


if __name__ == "__main__":
    model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    # The second has more rows of patches than the position embedding, and fewer columns.
    sizes = {f"{width}x{height}": fingerprint(model, height, width) for height, width in [(96, 128), (640, 48)]}
    (Path(__file__).parents[1] / "tests/fixtures/dinov2.json").write_text(json.dumps(sizes) + "\n")
