"""Writes tests/fixtures/timm.json: a few of timm's feature values, which our ResNets and MobileNetV4 must reproduce.

Run it in an environment with timm and PyTorch: python benchmarks/timm_fingerprint.py
"""

import json
from pathlib import Path

import numpy as np
import timm
import torch

_MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv4_small": "mobilenetv4_conv_small.e2400_r224_in1k",
}


def fingerprint(name: str) -> list[dict]:
    model = timm.create_model(_MODELS[name], pretrained=True, features_only=True, out_indices=(1, 2, 3, 4)).eval()
    pixels = np.random.RandomState(0).randint(0, 256, (1, 97, 130, 3))
    normalized = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        maps = [x.permute(0, 2, 3, 1).numpy() for x in model(torch.tensor(normalized).float().permute(0, 3, 1, 2))]
    levels = []
    for x in maps:
        # Most values are 0 after ReLU, and would prove little.
        indices = np.random.default_rng(0).choice(np.flatnonzero(x), 24, replace=False)
        levels.append(
            {
                "shape": x.shape,
                "indices": indices.tolist(),
                "values": x.ravel()[indices].astype(float).round(5).tolist(),
            }
        )
    return levels


if __name__ == "__main__":
    target = Path(__file__).parents[1] / "tests/fixtures/timm.json"
    target.write_text(json.dumps({name: fingerprint(name) for name in _MODELS}) + "\n")
