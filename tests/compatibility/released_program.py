"""A user's program, written against 6d0d98a, that uses every name in that release's docs/python.md.

Change what it calls or expects only by an upgrade step of CHANGELOG.md. It takes a VOC dataset with the splits train
and val, and writes into the working folder.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import backbones
import boxwright
from boxwright import Generator, build_models, load, load_dataset, train
from detection.callbacks import EarlyStopping, ModelCheckpoint, RedirectModel, create_callbacks, scheduler
from eval.coco import CocoEval
from eval.pascal import Evaluate
from eval.types import Batch, Truth, View


def train_predict_export(data):
    seen = []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: seen.append(logs["mAP"]))
    Path("options.yaml").write_text("backbone: compact\nfpn: simple\nwidth: 16\nimage_size: 64\n")
    run = train(format="voc", data=data, config="options.yaml", callbacks=[watch], epochs=2, steps_per_epoch=2)
    assert run.best_snapshot.parent == run.folder
    assert (run.epochs_run, run.protocol, run.partial, run.stopped_early) == (2, "voc", False, False)
    assert run.mAP == run.history[run.best_epoch - 1]["mAP"] == max(seen)

    detector, photo = load(run.best_snapshot), next(Path(data).rglob("*.jpg"))
    assert detector.suggested_threshold is None or 0 < detector.suggested_threshold < 1
    pixels = np.asarray(Image.open(photo))
    found = detector.predict(photo, score_threshold=0, bgr=False, tile=False)
    assert found.boxes.shape == (len(found.scores), 4)
    assert list(found.names) == [detector.class_names[label] for label in found.labels] != []
    assert (found.file, found.frame, found.draw().shape) == (str(photo), None, pixels.shape)
    assert set(found.to_dict()["detections"][0]) == {"label", "score", "box"}
    assert len(detector.predict([pixels, Image.open(photo)])) == 2
    assert len(list(detector.stream(photo.parent))) == len(list(photo.parent.iterdir()))

    options = {"split": "val", "protocol": "coco", "images": None, "classes": None, "tile": None, "batch_size": 2}
    figures = detector.evaluate(format="voc", data=data, **options)
    assert {"mAP", "AP50", "per_class", "protocol", "images", "split", "stats"} <= set(figures)
    options = {"format": "keras", "nms": True, "input_size": 64, "score_threshold": 0.001, "nms_threshold": 0.5}
    options |= {"max_detections": 10, "class_agnostic": True, "quantize": None, "data": data}
    assert detector.export(output="detector.keras", **options).is_file()


def own_fit(data):
    options = {"images": None, "classes": None, "train_split": "train", "val_split": "val", "val_data": None}
    dataset = load_dataset(format="voc", data=data, val_fraction=0.2, group_by=None, skip_bad_files=True, **options)
    options = {"image_size": 64, "batch_size": 4, "flip": "hv", "rot90": True, "seed": 1, "initial_epoch": 0}
    training = Generator(dataset=dataset, split="train", augment=True, workers=1, **options)
    validation = Generator(dataset, "val", image_size=64)
    assert len(training) * 4 >= len(dataset.split("train")) > 0
    options = {"backbone": "compact", "weights": "none", "fpn": "simple", "n_stage": 3, "image_size": 64}
    model, predictor = build_models(dataset=dataset, freeze_backbone=False, max_detections=50, lr=1e-3, **options)

    options = {"monitor": "mAP", "mode": "max", "patience": 3, "min_delta": 0, "protocol": "voc07", "resume": True}
    options |= {"every": 1, "keep": 2, "snapshot_format": "keras", "verbose": 0}
    wired = create_callbacks(model, predictor, validation, "mine", "compact", "simple", 3, True, "voc", True, **options)
    evaluation, checkpoint, stopping = wired
    assert isinstance(evaluation, Evaluate)
    assert isinstance(checkpoint.callback, ModelCheckpoint)
    assert isinstance(stopping.callback, EarlyStopping)

    options = {"mode": "min", "keep": 1, "periodic": 2, "resume": False, "every": 1, "verbose": 0}
    saving = ModelCheckpoint(filepath="own/m_{epoch:02d}.h5", monitor="loss", **options)
    options = {"mode": "min", "patience": 9, "min_delta": 0, "restore_best_weights": False, "every": 1, "verbose": 0}
    patient = EarlyStopping(monitor="loss", **options)
    own = [RedirectModel(callback=saving, model=model), patient, keras.callbacks.LearningRateScheduler(scheduler)]
    history = model.fit(training, epochs=2, callbacks=[*wired, *own], verbose=0).history
    assert {"mAP", "AP50", "threshold", f"AP/{dataset.class_names[0]}"} <= set(history)
    assert saving.best == patient.best == min(history["loss"]) == history["loss"][patient.best_epoch]
    assert saving.best_path.is_file()
    assert (patient.wait, patient.stopped_epoch) == (1 - patient.best_epoch, 0)
    (again := EarlyStopping("loss")).load_state_dict(pickle.loads(pickle.dumps(patient)).state_dict())
    assert again.best == patient.best
    assert scheduler(epoch=40, lr=1.0) == 1e-6


class OneImage:
    class_names = ("cat",)

    def evaluation_batches(self):
        view = View(image_id=0, truth=Truth.of([[2, 2, 20, 20]], [0]), scale=(0.5, 0.5), window=(0, 0, 32, 32))
        yield Batch(np.zeros((1, 16, 16, 3), np.uint8), [view])


def parts_on_their_own():
    def model(images):
        return {"boxes": [[[1, 1, 10, 10], [0] * 4]], "scores": [[0.9, 0]], "labels": [[0, -1]]}

    shared = {"generator": OneImage(), "model": model, "max_detections": 100, "every": 1, "verbose": 0}
    for callback in (Evaluate(protocol="voc", iou_threshold=0.5, **shared), CocoEval(engine="pycocotools", **shared)):
        callback.on_epoch_end(0, logs := {})
        assert logs["mAP"] > 0.999

    assert {"compact", "resnet50", "mobilenetv2", "efficientnetb7"} <= set(backbones.NAMES)
    maps = backbones.build_backbone(name="compact", weights="none")(np.zeros((1, 64, 64, 3), np.float32))
    assert tuple(64 // x.shape[1] for x in maps) == backbones.STRIDES
    assert isinstance(error_of(backbones.build_backbone, "resnet18", weights="missing"), backbones.WeightsError)
    assert isinstance(error_of(load, "nowhere"), boxwright.InputError)
    assert issubclass(boxwright.InputError, ValueError)


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return error
    return None


def main(data):
    train_predict_export(data)
    own_fit(data)
    parts_on_their_own()


if __name__ == "__main__":
    main(sys.argv[1])
