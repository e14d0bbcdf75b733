"""Each family from keras.applications against Keras' own model with the same weights."""

import keras
import numpy as np
import pytest

from backbones import build_backbone
from backbones.catalog import CATALOG
from helpers import as_numpy

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 64, 96, 3)).astype(np.float32)


def write_weights_like_imagenets(model, path):
    """The published files cannot be had in CI. These have statistics that fit, so that no feature fades to nothing."""
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    normalizations = [layer for layer in model.layers if isinstance(layer, keras.layers.Normalization)]
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    for layer in normalizations:
        layer.set_weights([mean, deviation**2, np.array(0)])
        layer.finalize_state()
    model(PIXELS, training=True)
    for layer in normalizations:  # EfficientNet's files hold the deviation in the variance's place
        layer.set_weights([mean, deviation, np.array(0)])
    model.save(path)


@pytest.mark.parametrize("title", ["MobileNetV2", "MobileNetV3Small", "MobileNetV3Large", "EfficientNetB0"])
@pytest.mark.slow
def test_features_equal_those_of_keras_with_imagenet_weights(title, tmp_path, monkeypatch):
    name, make, path = title.lower(), getattr(keras.applications, title), str(tmp_path / "weights.h5")
    keras.utils.set_random_seed(0)
    write_weights_like_imagenets(make(include_top=False, weights=None), path)
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *arguments, **options: path)
    theirs = make(include_top=False, weights="imagenet")
    theirs = keras.Model(theirs.inputs[0], [theirs.get_layer(stage).output for stage in CATALOG[name].stages])
    expected = theirs(keras.applications.mobilenet_v2.preprocess_input(PIXELS.copy()) if "V2" in title else PIXELS)
    for weights in ("imagenet", path):
        for got, wanted in zip(*as_numpy([build_backbone(name, weights=weights)(PIXELS), expected]), strict=True):
            assert np.std(wanted) > 0.01
            # Rounding grows through batch norms that were fitted to two images.
            np.testing.assert_allclose(got, wanted, atol=2e-3 * np.abs(wanted).max())


@pytest.mark.parametrize("name", ["efficientnetb3", "efficientnetb7"])
def test_a_deeper_efficientnets_stages_end_where_its_spec_says(name):
    names = [layer.name for layer in getattr(keras.applications, f"EfficientNetB{name[-1]}")(weights=None).layers]
    assert CATALOG[name].stages == tuple([each for each in names if each.startswith(f"block{n}")][-1] for n in "2357")
