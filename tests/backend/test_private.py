"""The private APIs that we rely on. tests/export covers the two-stage int8 conversion, by the file's size."""

import keras
import numpy as np
import pytest

from detection.backend.private import AdamWithHooks, all_layers, input_tensors
from detection.model.optimizer import DetectorAdamW


def test_all_layers_reaches_inside_models_and_layers():
    attention = keras.layers.MultiHeadAttention(1, 2)
    x = keras.Input((3, 2))
    inner = keras.Sequential([dense := keras.layers.Dense(2)])
    found = all_layers(keras.Model(x, inner(attention(x, x))))
    assert {dense, inner, attention, attention.query_dense} <= set(found)


def test_a_shared_layer_has_the_inputs_of_each_call():
    inputs, shared = [keras.Input((2,)), keras.Input((2,))], keras.layers.Dense(1)
    keras.Model(inputs, [shared(x) for x in inputs])
    assert list(map(id, input_tensors(shared))) == list(map(id, inputs))


def test_the_moments_are_those_of_the_variable():
    adam, variables = AdamWithHooks(), [keras.Variable([1.0]), keras.Variable([1.0])]
    adam.apply([keras.ops.array([1.0]), keras.ops.array([2.0])], variables)
    assert adam.index_of(variables[1]) == 1
    assert [each.numpy().item() for each in adam.moments_of(variables[1])] == pytest.approx([0.2, 0.004])


@pytest.mark.parametrize(("gradients", "clipped"), [((300.0, 400.0), (6, 8)), ((3.0, 4.0), (3, 4))])
def test_gradients_are_clipped_to_a_global_norm_of_ten(gradients, clipped):
    adam, variables = DetectorAdamW(), [keras.Variable([1.0]), keras.Variable([1.0])]
    adam.apply([keras.ops.array([each]) for each in gradients], variables)
    np.testing.assert_allclose([adam.moments_of(each)[0].numpy().item() / 0.1 for each in variables], clipped, 1e-5)
