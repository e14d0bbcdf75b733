"""DINOv2-S beside MobileNetV4, in the manner of DEIMv2 (Huang et al. 2025).

The transformer tells what things are, but only at stride 16. The small network adds the detail that tight boxes need.
"""

from pathlib import Path

from keras import KerasTensor, layers
from safetensors.numpy import load_file

from backbones import dinov2, mobilenetv4
from backbones.catalog import MOBILENETV4_COCO

# A factor for each channel at stride 16, which gave it unit variance on the pretraining photos. Without them a few
# channels are 20 times as large as most, and the neck is slow to learn from the rest.
CHANNEL_SCALES = Path(__file__).with_name("dinov2_hybrid_scales.safetensors")


def build(name: str, weights: str, images: KerasTensor) -> list[KerasTensor]:
    """`weights` are DINOv2's. Unless those are "none", the small network has its own "coco"."""
    maps = mobilenetv4.build("mobilenetv4_small", "none" if weights == "none" else str(MOBILENETV4_COCO), images)
    _, *late_blocks = dinov2.build("dinov2_small", weights, images)
    maps[2] = layers.Concatenate(name="hybrid_features")([maps[2], *late_blocks])
    if weights != "none":
        maps[2] = layers.Rescaling(load_file(CHANNEL_SCALES)["scales"].tolist(), name="hybrid_scales")(maps[2])
    return maps
