import keras
import numpy as np
import pytest

from detection.model.optimizer import DetectorMuon, orthogonalize
from helpers import as_numpy


@pytest.mark.parametrize("shape", [(72, 8), (8, 72), (9, 1)])
@pytest.mark.parametrize("scale", [1e-6, 1, 100])
def test_orthogonalizing_keeps_the_directions_and_evens_their_lengths(shape, scale):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = np.float32(left * np.geomspace(1, 0.03, min(shape)) @ right * scale)
    lengths = left.T @ np.asarray(orthogonalize(keras.ops.array(matrix))) @ right.T
    np.testing.assert_allclose(lengths, np.diag(np.diag(lengths)), atol=1e-3)
    assert 0.6 < np.diag(lengths).min() <= np.diag(lengths).max() < 1.25


def test_a_zero_gradient_moves_nothing():
    assert not np.any(as_numpy(orthogonalize(keras.ops.zeros((9, 4)))))


def test_pretrained_kernels_and_biases_follow_keras_adam():
    def after_steps(optimizer, name, shape):
        variable, random = keras.Variable(np.ones(shape, np.float32), name=name), np.random.default_rng(0)
        for _ in range(3):
            optimizer.apply([keras.ops.array(random.normal(size=shape), "float32")], [variable])
        return variable.numpy()

    for name, shape, multiplier in [("conv1", (3, 4), 0.05), ("depthwise", (3, 3, 4, 1), 0.15), ("head_bias", (4,), 1)]:
        ours = after_steps(DetectorMuon(learning_rate=0.01, rate_shares=[multiplier]), name, shape)
        np.testing.assert_allclose(ours, after_steps(keras.optimizers.Adam(0.01 * multiplier), name, shape), atol=1e-6)


def test_a_backbone_that_learns_quickly_gets_a_smaller_orthogonal_step_and_no_decay():
    def step(multiplier, start):
        variable = keras.Variable(np.full((12, 4), start, np.float32))
        gradient = keras.ops.array(np.random.default_rng(0).normal(size=(12, 4)), "float32")
        DetectorMuon(learning_rate=0.01, rate_shares=[multiplier]).apply([gradient], [variable])
        return variable.numpy() - start

    np.testing.assert_allclose(step(0.15, start=1), 0.15 * step(1, start=0), atol=1e-6)
