import json

import keras
import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from backbones import STRIDES, WeightsError, build_backbone
from helpers import FIXTURES, as_numpy


@pytest.fixture(scope="module")
def backbone():
    return build_backbone("dinov2_small")


@pytest.mark.parametrize("size", ["128x96", "48x640"])
def test_it_gives_the_features_of_transformers(backbone, size):
    """benchmarks/dinov2_fingerprint.py wrote the fixture."""
    width, height = map(int, size.split("x"))
    pixels = np.random.RandomState(0).randint(0, 256, (1, height, width, 3)).astype(np.float32)
    maps, last_block = backbone(pixels), keras.Model(backbone.inputs[0], backbone.layers[-1].input)
    assert [x.shape[1] for x in maps] == [height // stride for stride in STRIDES]
    theirs = json.loads((FIXTURES / "dinov2.json").read_text())[size]
    # Its own maps all have stride 16: the first two were repeated, and the last was averaged.
    own = [maps[0][:, ::4, ::4], maps[1][:, ::2, ::2], maps[2], last_block(pixels)]
    for x, block in zip(as_numpy(own), theirs, strict=True):
        np.testing.assert_allclose(np.ravel(x)[block["indices"]], block["values"], atol=1e-3)


def test_another_models_file_is_refused():
    with pytest.raises(WeightsError, match="does not hold a dinov2_small"):
        build_backbone("dinov2_small", weights=hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
