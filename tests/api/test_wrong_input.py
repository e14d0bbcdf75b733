import pytest

from boxwright import Generator, InputError, build_models, check, compare, load, load_dataset, train
from detection.callbacks import EarlyStopping, ModelCheckpoint, create_callbacks
from eval.coco import CocoEval
from eval.pascal import Evaluate

CALLS = {
    "`dataset` is what load_dataset": lambda data, model: build_models([{"image": "a.jpg"}]),
    "not a str": lambda data, model: Generator("voc"),
    "`augment` is True": lambda data, model: Generator(load_dataset("voc", data), augment="strong"),
    "--workers must be": lambda data, model: Generator(load_dataset("voc", data), workers=-1),
    "`augment` is a function": lambda data, model: train("voc", data, augment=True),
    "`callbacks` is a list": lambda data, model: train("voc", data, callbacks=[print]),
    "FORMAT must be": lambda data, model: train([{"image": "a.jpg"}]),
    "FORMAT is one of": lambda data, model: model.evaluate([{"image": "a.jpg"}]),
    "stands for both": lambda data, model: train(load_dataset("voc", data), data),
    "DATA is missing": lambda data, model: model.evaluate("voc"),
    "DATA is missing.": lambda data, model: load_dataset("voc"),
    "A model is the path": lambda data, model: load(None),
    "--score-threshold must be": lambda data, model: model.predict(data, score_threshold="high"),
    "--protocol is one of": lambda data, model: model.evaluate("voc", data, protocol="tfrecord"),
    "must end in .html": lambda data, model: model.evaluate("voc", data, report="out.txt"),
    "Did you mean 'quantize'": lambda data, model: model.export("m.onnx", quantise="int8"),
    "Did you mean 'classes'": lambda data, model: check("voc", data, clases=["a"]),
    "Did you mean 'split'": lambda data, model: compare(model, model, "voc", data, splitt="val"),
    "`filepath` must end": lambda data, model: ModelCheckpoint("model.pt"),
    "`keep` must be": lambda data, model: ModelCheckpoint("model.keras", keep=0),
    "`patience` must be": lambda data, model: EarlyStopping(patience=-1),
    "`mode` is": lambda data, model: EarlyStopping(mode="up"),
    "`every` must be": lambda data, model: EarlyStopping(every=0),
    "use CocoEval": lambda data, model: Evaluate(None, None, protocol="coco"),
    "COCO engine": lambda data, model: CocoEval(None, None, engine="fast"),
    "not 'tfrecord'": lambda data, model: create_callbacks(None, None, None, "x", "a", "b", 3, dataset_type="tfrecord"),
}


@pytest.mark.parametrize("named", CALLS)
def test_wrong_input_raises_input_error(named, shapes, overfitted):
    with pytest.raises(InputError, match=named):
        CALLS[named](shapes, load(overfitted.folder))
