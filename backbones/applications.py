"""MobileNet and EfficientNet, taken from keras.applications."""

from pathlib import Path

import keras
from keras import layers

from backbones.weights import WeightsError, download_failure

# Keras' name for the model, and the last layer at each stride.
_MOBILENETS = {
    "mobilenetv2": ("MobileNetV2", ("block_2_add", "block_5_add", "block_12_add", "block_16_project_BN")),
    "mobilenetv3small": (
        "MobileNetV3Small",
        ("expanded_conv_project_bn", "expanded_conv_2_add", "expanded_conv_7_add", "expanded_conv_10_add"),
    ),
    "mobilenetv3large": (
        "MobileNetV3Large",
        ("expanded_conv_2_add", "expanded_conv_5_add", "expanded_conv_11_add", "expanded_conv_14_add"),
    ),
}
_EFFICIENTNET_STAGES = ("block2", "block3", "block5", "block7")


def build(name: str, weights: str) -> keras.Model:
    images = keras.Input((None, None, 3), name="images")
    model = _application(name, images, weights)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = weights == "none"
            layer.momentum = 0.9  # at 0.999 the statistics lag a short run by its whole length
        elif isinstance(layer, layers.Dropout):
            layer.rate = 0.0  # its random state is not saved, so a resumed run would differ
    if name in _MOBILENETS:
        taps = [model.get_layer(tap) for tap in _MOBILENETS[name][1]]
    else:
        taps = [[each for each in model.layers if each.name.startswith(stage)][-1] for stage in _EFFICIENTNET_STAGES]
    return keras.Model(images, [tap.output for tap in taps], name=name)


def _application(name: str, images: keras.KerasTensor, weights: str) -> keras.Model:
    title = _MOBILENETS[name][0] if name in _MOBILENETS else f"EfficientNet{name[-2:].upper()}"
    # The others scale their input themselves.
    pixels = layers.Rescaling(1 / 127.5, -1, name="normalize")(images) if name == "mobilenetv2" else images
    source = None if weights == "none" else weights
    try:
        return getattr(keras.applications, title)(include_top=False, input_tensor=pixels, weights=source)
    except Exception as error:  # Keras raises a bare Exception when a download fails
        if weights == "imagenet":
            raise download_failure(f"the ImageNet weights of {title}", error) from error
        if source is None:
            raise
        raise WeightsError(
            f"--weights: {Path(weights)} does not hold the weights of keras.applications.{title} without its top. "
            "Check --backbone, or give the file that Keras publishes for it."
        ) from error
