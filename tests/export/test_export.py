import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import keras
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from backbones import dinov2
from backbones.catalog import CATALOG
from boxwright import InputError, build_models, load, load_dataset
from detection.data.images import read_image
from detection.export import folding, keras_file
from detection.inference import running
from detection.inference.runtimes.opening import open_runtime
from detection.snapshots.files import save_snapshot
from detection.utils.errors import RunError
from eval.geometry import iou
from eval.runner import unpack
from helpers import ROOT, cli, cli_without_tensorflow, python, slow, small_network

pytestmark = pytest.mark.tensorflow

FILES = {"keras": "m.keras", "savedmodel": "m", "onnx": "m.onnx", "litert": "m.tflite"}


@pytest.fixture(scope="module")
def exports(overfitted, tmp_path_factory):
    folder, detector = tmp_path_factory.mktemp("exports"), load(overfitted.folder)
    return {name: detector.export(folder / file, format=name) for name, file in FILES.items()}


@pytest.fixture(scope="module")
def snapshot(overfitted):
    return open_runtime(overfitted.folder)


@pytest.fixture(scope="module")
def picture(shapes):
    return read_image(shapes / "JPEGImages/train_000.jpg")


def assert_same_detections(got, wanted, pixels):
    for ours, theirs in zip(unpack(got), unpack(wanted), strict=True):
        # Near-equal scores may change places.
        same = (ours.labels[:, None] == theirs.labels) & (np.abs(ours.scores[:, None] - theirs.scores) < 2e-3)
        same &= np.abs(ours.boxes[:, None] - theirs.boxes).max(axis=2) < pixels
        assert same[ours.scores > 0.1].any(axis=1).all()
        assert same[:, theirs.scores > 0.1].any(axis=0).all()


@pytest.mark.parametrize("name", FILES)
def test_an_export_gives_the_snapshots_answers(name, exports, overfitted, snapshot, shapes, picture):
    runtime = open_runtime(exports[name])
    for size in [(128, 96), (900, 200), (150, 700), (4000, 3000)]:
        images = cv2.resize(picture, size)[None]
        images = np.concatenate([images, np.zeros_like(images)]) if size[0] < 4000 else images
        assert_same_detections(runtime(images), snapshot(images), max(size) / 1000)
    assert load(exports[name]).evaluate("voc", shapes, split="train")["mAP"] == pytest.approx(overfitted.mAP, abs=0.003)
    beside = json.loads(exports[name].with_name(f"{FILES[name]}.json").read_text())
    assert (beside["class_names"], beside["color_order"]) == (["cross", "ring", "star", "triangle"], "RGB")
    assert beside["suggested_threshold"] == runtime.card.suggested_threshold == snapshot.card.suggested_threshold
    assert str(shapes) not in runtime.card.to_json()


def test_graphs_hold_no_batch_norm_no_loop_and_no_flex_ops(exports):
    assert not {"BatchNormalization", "Loop"} & {node.op_type for node in onnx.load(exports["onnx"]).graph.node}
    ops = {op["op_name"] for op in Interpreter(str(exports["litert"]))._get_ops_details()}
    assert "CONV_2D" in ops
    assert not any(op.startswith("Flex") for op in ops)


@pytest.mark.parametrize("name", FILES)
def test_threads_share_a_loaded_model(name, exports, picture):
    detector, images = load(exports[name]), [picture, cv2.resize(picture, (200, 90))] * 12
    with ThreadPoolExecutor(4) as threads:
        answers = [each.to_dict() for each in threads.map(detector, images)]
    assert answers == [detector(each).to_dict() for each in images[:2]] * 12
    assert answers[0]["detections"] != answers[1]["detections"]


@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_no_one_and_the_most_detections(name, overfitted, snapshot, shapes):
    pictures = np.stack([read_image(path) for path in sorted((shapes / "JPEGImages").iterdir())])
    images = np.concatenate([pictures, pictures // 4 + 85, np.full_like(pictures[:1], 114)])
    scores = snapshot(images)["scores"][:, :2]
    # Of the thresholds that give all three counts, the one furthest from any score.
    fitting = [each for each in np.linspace(0, 1, 200) if {*(scores >= each).sum(axis=1)} == {0, 1, 2}]
    threshold = max(fitting, key=lambda each: np.abs(scores - each).min())
    path = load(overfitted.folder).export(FILES[name], score_threshold=threshold, max_detections=2)
    outputs = open_runtime(path)(images)
    assert outputs["num_detections"].tolist() == (scores >= threshold).sum(axis=1).tolist()
    assert (outputs["labels"] == -1).tolist() == (scores < threshold).tolist()


@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_the_documented_program_and_predict_agree_without_tensorflow(name, exports, shapes, tmp_path):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    (program,) = [each for each in programs if f"detector{exports[name].suffix}" in each]
    assert len([line for line in program.splitlines() if line]) <= 10
    shutil.copy(exports[name], f"detector{exports[name].suffix}")
    shutil.copy(f"{exports[name]}.json", f"detector{exports[name].suffix}.json")
    cv2.imwrite("photo.jpg", cv2.resize(cv2.imread(str(shapes / "JPEGImages/train_001.jpg")), (517, 388)))
    lines = [line.split() for line in python(program).out.splitlines()]
    found = cli_without_tensorflow("predict", exports[name], "photo.jpg", "--json").json["images"][0]["detections"]
    assert [line[0] for line in lines] == [each["label"] for each in found] != []
    np.testing.assert_allclose(np.float32([line[2:] for line in lines]), [each["box"] for each in found], atol=0.05)
    assert cli_without_tensorflow("evaluate", exports[name], "voc", shapes).status == 0


def test_a_fixed_graph_without_nms_runs_in_opencv(overfitted, snapshot, picture):
    assert cli("export", overfitted.folder, "--output", "raw.onnx", "--no-nms", "--input-size", "128x96").status == 0
    runtime, network = open_runtime("raw.onnx"), cv2.dnn.readNetFromONNX("raw.onnx")
    network.setInput(picture[None])
    for name, got in zip(("boxes", "scores"), network.forward(["boxes", "scores"]), strict=True):
        np.testing.assert_allclose(got, runtime.outputs(picture[None])[name], atol=1e-2)
    assert_same_detections(runtime(picture[None]), snapshot(picture[None]), 0.1)


@pytest.mark.parametrize(
    ("name", "kind", "share"), [("onnx", "int8", 0.32), slow("litert", "int8", 0.32), slow("onnx", "fp16", 0.55)]
)
def test_quantized_files_are_small_and_nearly_as_good(name, kind, share, overfitted, snapshot, shapes):
    said = cli("export", overfitted.folder, "--format", name, "--quantize", kind, "--json")
    whole, small = said.json["comparison"].values()
    assert small["bytes"] < share * whole["bytes"]
    # Rounding can swap a true and a false detection of near-equal score. With 2 to 11 boxes in a class, one swap
    # moves the mAP by up to 0.04. So the tight bounds, which tell a worse model, are on the boxes and scores.
    assert small["mAP"] == pytest.approx(whole["mAP"], abs=0.06)
    pictures = np.stack([read_image(path) for path in sorted((shapes / "JPEGImages").glob("train*"))])
    ours, theirs = (unpack(runtime(pictures)) for runtime in (open_runtime(said.json["output"]), snapshot))
    overlaps, changes = [], []
    for got, wanted in zip(ours, (each[each.scores > 0.3] for each in theirs), strict=True):
        fits = iou(wanted.boxes, got.boxes) * (wanted.labels[:, None] == got.labels)
        overlaps += fits.max(axis=1).tolist()
        changes += (got.scores[fits.argmax(axis=1)] - wanted.scores).tolist()
    assert len(overlaps) > 25
    assert np.mean(overlaps) > 0.985
    assert np.abs(changes).mean() < 0.01


def swap_colours(network):
    stem = next(layer for layer in network.backbone.layers if layer.name.startswith("stem"))
    stem.kernel.assign(stem.kernel.numpy()[:, :, ::-1])
    return network


@pytest.mark.parametrize(
    "fault", ["the writer", *map(slow, ["folding", "the network before folding", "nothing is found"])]
)
def test_a_spoiled_export_is_an_error_and_leaves_no_file(fault, overfitted, tmp_path, monkeypatch):
    weights, fold, write = folding._folded_weights, folding.for_inference, keras_file.write
    if fault == "folding":
        monkeypatch.setattr(folding, "_folded_weights", lambda *pair: [weights(*pair)[0], weights(*pair)[1] * 0.9])
    elif fault == "the network before folding":
        monkeypatch.setattr(folding, "for_inference", lambda network: fold(swap_colours(network)))
    else:
        monkeypatch.setattr(
            keras_file, "write", lambda model, *rest: swap_colours(model.network) and write(model, *rest)
        )
    with pytest.raises(RunError, match="differs from the snapshot"):
        load(overfitted.folder).export("bad.keras", score_threshold=1 if fault == "nothing is found" else None)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_export_of_a_model_with_only_faint_scores_is_still_checked(shapes, tmp_path, monkeypatch):
    model, _ = build_models(load_dataset("voc", shapes), backbone="compact", fpn="simple", image_size=64)
    save_snapshot(model, tmp_path / "untrained.keras")
    load("untrained.keras").export("sound.keras")
    write = keras_file.write

    def halving_scores(model, *rest):
        model.network.head.predictors.get_layer("head_classes").bias.assign_sub(np.full(4, np.log(2)))
        write(model, *rest)

    monkeypatch.setattr(keras_file, "write", halving_scores)
    with pytest.raises(RunError, match="differs from the snapshot"):
        load("untrained.keras").export("bad.keras")


def test_folding_serves_depthwise_and_shared_convolutions():
    network = small_network("mobilenetv2", "bifpn")
    random = np.random.default_rng(0)
    for variable in (each for each in network.weights if "_norm" in each.path or "BN" in each.path):
        variable.assign(variable + random.uniform(0, 0.3, variable.shape))
    folded, images = folding.for_inference(network), np.float32(random.uniform(0, 255, (1, 64, 64, 3)))
    assert not [layer for layer in folded.part_layers() if "BatchNorm" in type(layer).__name__]
    np.testing.assert_allclose(folded(images)["boxes"], network(images)["boxes"], atol=1e-2)


def test_refusals(overfitted, monkeypatch):
    detector = load(overfitted.folder)
    with pytest.raises(InputError, match="no earlier export"):
        detector.export(overfitted.best_snapshot)
    with pytest.raises(InputError, match="no earlier export"):
        detector.export(overfitted.folder, format="savedmodel")
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        detector.export("m.keras", format="onnx")
    monkeypatch.setattr("detection.utils.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install.*\[onnx\]"):
        detector.export("m.onnx")


@pytest.mark.slow
def test_a_transformer_exports_at_any_size_and_in_int8_without_data(shapes, tmp_path, monkeypatch):
    """Untrained, its boxes reach far into the letterbox's padding, which must not count as a mismatch."""
    for name, value in {"WIDTH": 24, "_DEPTH": 4, "_TAPS": (1, 2, 3, 4)}.items():  # the real one takes a minute
        monkeypatch.setattr(dinov2, name, value)
    monkeypatch.setitem(CATALOG, "dinov2_small", replace(CATALOG["dinov2_small"], stages=()))
    keras.utils.set_random_seed(0)
    options = {"backbone": "dinov2_small", "weights": "none", "fpn": "fpn", "image_size": 64}
    model, _ = build_models(load_dataset("voc", shapes), **options)
    model.card = replace(model.card, config=replace(model.card.config, data=str(tmp_path / "moved")))
    save_snapshot(model, tmp_path / "transformer.keras")
    detector = load("transformer.keras")
    operators = {node.op_type for node in onnx.load(detector.export("m.onnx", quantize="int8")).graph.node}
    assert operators >= {"Erf", "MatMulInteger"}
    runtime = open_runtime(detector.export("m.tflite", quantize="int8"))
    assert runtime(np.zeros((3, 50, 90, 3), np.uint8))["boxes"].shape == (3, 100, 4)


@pytest.mark.tensorflow
def test_an_export_keeps_thresholds_by_class_in_its_graph(overfitted, shapes, capsys):
    snapshot, image = load(overfitted.folder), next((shapes / "JPEGImages").glob("train*"))
    best = snapshot(image)[0]
    thresholds = {best.name: min(1, best.score + 0.01), None: 0.3}
    exported = load(snapshot.export("cut.onnx", score_threshold=thresholds))
    assert exported(image).counts == snapshot(image, score_threshold=thresholds).counts
    assert best.name not in exported(image, score_threshold=0).counts
    assert "built-in threshold" in capsys.readouterr().err
    assert exported.evaluate("voc", shapes, split="train")["score_name"] == "mAP on images that it learnt"


def test_the_cap_on_detections_is_lifted_where_it_binds(overfitted, shapes, monkeypatch):
    monkeypatch.setattr(running, "_LEAST_SCORE_TO_LIFT", 0)  # so that a small model has enough detections
    detector, image = load(overfitted.folder), next((shapes / "JPEGImages").glob("train*"))
    assert len(detector(image, score_threshold=0)) > len(detector(image, score_threshold=0, max_detections=100)) == 100
