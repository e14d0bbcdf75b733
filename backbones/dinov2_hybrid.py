"""DINOv2-S beside MobileNetV4, in the manner of DEIMv2 (Huang et al. 2025).

The transformer tells what things are, but only at stride 16. The small network adds the detail that tight boxes need.
"""

from pathlib import Path

from keras import KerasTensor, layers

from backbones import dinov2, mobilenetv4

# The small network as it was when the pretrained neck learnt from its maps. That of `fast` has trained on since.
MOBILENETV4_WEIGHTS = Path(__file__).with_name("dinov2_hybrid_mobilenetv4.safetensors")


def build(name: str, weights: str, images: KerasTensor) -> list[KerasTensor]:
    """`weights` are DINOv2's. Unless those are "none", the small network is pretrained too."""
    maps = mobilenetv4.build("mobilenetv4_small", "none" if weights == "none" else str(MOBILENETV4_WEIGHTS), images)
    _, *late_blocks = dinov2.build("dinov2_small", weights, images)
    maps[2] = layers.Concatenate(name="hybrid_features")([maps[2], *late_blocks])
    return maps
