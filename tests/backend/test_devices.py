"""What only a GPU would show, with that mocked."""

import numpy as np
import pytest

from boxwright import build_models, load_dataset
from detection.labelling import worker


@pytest.mark.tensorflow
def test_the_prediction_model_runs_without_tf32_and_training_keeps_it(shapes):
    from tensorflow.config.experimental import tensor_float_32_execution_enabled as is_on

    _, predictor = build_models(load_dataset("voc", shapes), backbone="compact", fpn="simple", image_size=64)
    predictor._run = lambda images: is_on()
    assert (predictor.predict_on_batch(np.zeros((1, 8, 8, 3), np.uint8)), is_on()) == (False, True)


def test_a_keras_model_for_the_page_leaves_the_gpu_alone(monkeypatch):
    asked = []
    monkeypatch.setattr(worker, "start_on_devices", asked.append)
    worker._GivenModel("coco")
    assert asked == ["cpu"]
