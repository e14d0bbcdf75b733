"""MobileNetV2, MobileNetV3 and EfficientNet, taken from keras.applications."""

import keras
import numpy as np
from keras import KerasTensor, layers

from backbones.catalog import CATALOG
from backbones.weights import IMAGENET_DEVIATION, WeightsError, download_failure


def build(name: str, weights: str, images: KerasTensor) -> list[KerasTensor]:
    title = next(each for each in dir(keras.applications) if each.lower() == name and each != name)
    # The others scale their input themselves.
    pixels = layers.Rescaling(1 / 127.5, -1, name="normalize")(images) if name == "mobilenetv2" else images
    source = None if weights == "none" else weights
    try:
        model = getattr(keras.applications, title)(include_top=False, input_tensor=pixels, weights=source)
    except Exception as error:  # Keras raises a bare Exception when a download fails
        if weights == "imagenet":
            raise download_failure(f"the ImageNet weights of {title}", error) from error
        if source is None:
            raise
        raise WeightsError(
            f"--weights: {weights} does not hold the weights of keras.applications.{title} without its top. "
            "Check --backbone, or give the file that Keras publishes for it."
        ) from error
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = source is None
            layer.momentum = 0.9  # at 0.999 the statistics lag a short run by its whole length
        elif isinstance(layer, layers.Dropout):
            layer.rate = 0.0  # its random state is not saved, so a resumed run would differ
        elif isinstance(layer, layers.Normalization) and weights != "imagenet":
            _restore_imagenet_scaling(layer)
    return [model.get_layer(stage).output for stage in CATALOG[name].stages]


def _restore_imagenet_scaling(normalization: layers.Normalization) -> None:
    """Complete the input scaling of EfficientNet's ImageNet weights, where a file holds them.

    They store the deviation in place of the variance, which Keras makes up for only with `weights="imagenet"`.
    """
    mean, variance, count = normalization.get_weights()
    if np.allclose(variance, IMAGENET_DEVIATION, atol=1e-4):
        normalization.set_weights([mean, variance**2, count])
    normalization.finalize_state()
