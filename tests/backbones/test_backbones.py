import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

import detection.model
from backbones import STRIDES, WeightsError, build_backbone
from backbones.hub import download
from backbones.layers import FusedBatchNormalization, batch_norm
from backbones.weights import Tensors
from helpers import FIXTURES, as_numpy


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv4_small"])
def test_it_gives_timms_features(name):
    """benchmarks/timm_fingerprint.py wrote the fixture."""
    pixels = np.random.RandomState(0).randint(0, 256, (1, 97, 130, 3)).astype(np.float32)
    features = as_numpy(build_backbone(name, weights="imagenet")(pixels))
    for ours, theirs in zip(features, json.loads((FIXTURES / "timm.json").read_text())[name], strict=True):
        assert list(ours.shape) == theirs["shape"]
        np.testing.assert_allclose(np.ravel(ours)[theirs["indices"]], theirs["values"], atol=1e-3)


@pytest.mark.parametrize(
    "name", ["compact", "resnet34", "mobilenetv2", "mobilenetv3small", "mobilenetv3large", "efficientnetb0"]
)
def test_maps_have_the_declared_strides(name):
    shapes = build_backbone(name, weights="none").compute_output_shape((1, 64, 128, 3))
    assert [shape[1:3] for shape in shapes] == [(64 // stride, 128 // stride) for stride in STRIDES]


def test_a_failed_download_names_the_option(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments, **options: None)
    with pytest.raises(WeightsError, match=r"no route.*--weights"):
        build_backbone("resnet101")


def test_a_local_file_loads_only_into_its_own_backbone(tmp_path):
    tensors = Tensors("resnet18", download("timm/resnet18.a1_in1k")).unused
    save_file(tensors, tmp_path / "mine.safetensors")
    assert build_backbone("resnet18", weights="mine.safetensors").get_layer("conv1").get_weights()[0].any()
    with pytest.raises(WeightsError, match="Check --backbone"):
        build_backbone("resnet34", weights="mine.safetensors")


@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (1, 1, 1, 3), (1, 1, 2, 3)])
@pytest.mark.tensorflow
def test_fused_batch_norm_is_keras_batch_norm(shape):
    x, slope = (tf.constant(np.random.default_rng(seed).normal(2, 3, shape), tf.float32) for seed in (0, 1))
    seen = []
    assert FusedBatchNormalization.fused_op is detection.model.fused_batch_norm
    for layer in (batch_norm("ours"), keras.layers.BatchNormalization(momentum=0.9)):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, *layer.trainable_weights], output_gradients=slope)
        seen.append([y, *gradients, *layer.get_weights(), layer(x)])
    for ours, theirs in zip(*seen, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
