"""A frozen backbone as a function from images to flat features, by the quickest way that the machine has."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import keras
import numpy as np
from keras import ops

from detection.backend.current import image_function
from detection.model.precision import computing_in
from detection.training.feature_cache.store import FeatureLayout
from detection.utils.boxes import PAD_VALUE, Size
from detection.utils.parallel import core_count

MapsFunction = Callable[[np.ndarray], list[np.ndarray]]


class FrozenBackbone:
    """Calling it gives a network's features on the canvas, flat. `maps` gives them in the images' own shape."""

    def __init__(self, backbone: keras.Model, canvas: Size, *, on_cpu: bool = True, int8: bool = False) -> None:
        self._backbone, self._on_cpu = backbone, on_cpu
        self._takes_any_size = self._backbone.inputs[0].shape[1] is None
        self.set_precision(int8=int8)
        blank = self.maps(np.full((1, canvas.height, canvas.width, 3), PAD_VALUE, np.uint8))
        strides = [2 ** round(math.log2(canvas.width / x.shape[2])) for x in blank]
        self.layout = FeatureLayout([x.shape[1:] for x in blank], strides)
        self._blank = np.concatenate([x.reshape(1, -1) for x in blank], axis=1)

    def unflattening(self) -> keras.Model:
        """Return what takes the backbone's place in a detector: a model from the flat features to their maps."""
        flat = keras.Input((self.layout.size,), dtype="float32", name="features")
        return keras.Model(flat, self.layout.maps(flat, ops.reshape), name="stored_features")

    def set_precision(self, *, int8: bool) -> None:
        self.maps = maps_function(self._backbone, int8=int8, on_cpu=self._on_cpu)

    def __call__(self, images: np.ndarray, extent: Size | None = None) -> np.ndarray:
        """Return [batch, size] features. What lies beyond `extent` is not computed, but taken from a blank canvas."""
        if extent and self._takes_any_size:
            width, height = (side + -side % max(self.layout.strides) for side in extent)
            images = images[:, :height, :width]
        flat = np.repeat(self._blank, len(images), axis=0)
        for target, x in zip(self.layout.maps(flat), self.maps(images), strict=True):
            target[:, : x.shape[1], : x.shape[2]] = x
        return flat


def maps_function(backbone: keras.Model, *, int8: bool, on_cpu: bool = True) -> MapsFunction:
    """Compile a backbone. `int8` applies to a transformer's blocks, on a CPU under TensorFlow."""
    if on_cpu and keras.backend.backend() == "tensorflow":
        from detection.export.onnx_transformer import with_blocks_replaced

        backbone = with_blocks_replaced(backbone, _in_onnx_runtime, int8=int8)

    def features(images: Any) -> dict[str, Any]:
        with computing_in("float32", backbone):
            maps = keras.tree.flatten(backbone(ops.cast(images, "float32"), training=False))
        return {str(level): ops.cast(x, "float32") for level, x in enumerate(maps)}

    run = image_function(features, backbone.weights, any_size=True)
    return lambda images: [x for _, x in sorted(run(images).items())]


def _in_onnx_runtime(block: Any) -> Callable[[Any], Any]:
    """Its matrix products are faster than TensorFlow's, and it has them in int8."""
    import onnxruntime

    from detection.backend.tf.functions import on_host

    _register_shared_arena()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the next block has threads of its own
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = onnxruntime.InferenceSession(block.SerializeToString(), options, ["CPUExecutionProvider"])
    # One image at a time, which stays in the CPU's cache and gets int8 ranges of its own.
    return on_host(lambda batch: np.concatenate([session.run(None, {"tokens": each[None]})[0] for each in batch]))


@cache
def _register_shared_arena() -> None:
    """Let all blocks reuse one set of buffers, where each would keep its own.

    With no arena at all, the system maps fresh pages for every attention matrix, which doubles the time at 608 px.
    """
    import onnxruntime

    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
