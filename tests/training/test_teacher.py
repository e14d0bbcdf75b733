"""--teacher and --also, as far as a run's plan; and one taught run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from boxwright import InputError, load, train
from detection.data.formats.convert import write_dataset
from detection.data.formats.sample import write_sample
from detection.data.images import read_image
from detection.utils.boxes import Size
from eval.geometry import iou
from helpers import TINY, cli, flags, load_whole, noise, plan_of, write_image, write_voc


def taught_plan(data, **options):
    return plan_of(TINY | {"format": "voc", "data": data} | options)


@pytest.fixture
def few(shapes, tmp_path):
    """A dataset that has labels for two of the teacher's eight training images, and for its validation images."""
    shutil.copytree(shapes, "few")
    for number in range(2, 8):
        (tmp_path / f"few/Annotations/train_00{number}.xml").unlink()
    (tmp_path / "few/ImageSets/Main/train.txt").write_text("train_000\ntrain_001\n")
    return "few"


def test_the_teacher_labels_what_is_new_and_gives_no_validation_image_away(overfitted, shapes, few, tmp_path, capsys):
    shutil.copytree(shapes / "JPEGImages", "more")
    write_image(tmp_path / "more/darker.png", np.uint8(read_image("more/val_000.jpg") * 0.8))
    dataset = taught_plan(few, teacher=overfitted.folder, unlabelled="more").dataset
    said = capsys.readouterr().err
    assert "Leaving out 6 unlabelled images: validation or test" in said
    assert "Leaving out 2 unlabelled images that DATA has labels for" in said
    assert (len(dataset.splits["train"]), len(dataset.splits["val"])) == (8, 5)

    whole = load_whole({"format": "voc", "data": shapes})
    truths, right = {record.stem: record.truth for record in whole.records}, []
    for record in dataset.splits["train"][2:]:
        given, truth = record.truth[~record.truth.ignored], truths[record.stem]
        names = np.array(dataset.class_names)[given.labels, None] == np.array(whole.class_names)[truth.labels]
        right += ((iou(given.boxes, truth.boxes) > 0.5) & names).any(axis=1).tolist()
    assert len(right) >= 12
    assert np.mean(right) > 0.8


def test_without_sources_it_labels_the_datasets_own_bare_images(overfitted, few, shapes, capsys):
    assert len(taught_plan(few, teacher=overfitted.folder).dataset.splits["train"]) == 8
    assert len(taught_plan(shapes, teacher=overfitted.folder).dataset.splits["train"]) == 8
    assert "no images left to label, so the run trains without it" in capsys.readouterr().err
    with pytest.raises(InputError, match="Add --teacher"):
        taught_plan(shapes, unlabelled=few)


def test_a_class_that_the_teacher_lacks_is_not_background_in_its_images(overfitted, few):
    write_voc(Path(few), "Annotations/train_001", ("zebra", 1, 1, 30, 30), ("star", 5, 5, 40, 40)).with_suffix(
        ".jpg"
    ).unlink()
    dataset = taught_plan(few, teacher=overfitted.folder).dataset
    assert [bool(each.is_labelled_for(["zebra"])) for each in dataset.splits["train"]] == [True] * 2 + [False] * 6
    assert all(each.is_labelled_for(["star"]) for each in dataset.splits["train"])


@pytest.mark.slow
def test_a_run_without_labels_reports_agreement_and_resumes_without_its_teacher(overfitted, shapes, tmp_path):
    shutil.copy(overfitted.best_snapshot, "teacher.keras")
    taught = ["--teacher", "teacher.keras", "--classes", "ring", "star", "--unlabelled", shapes / "JPEGImages"]
    said = cli("train", *taught, *flags(TINY), "--epochs", 1, "--val-fraction", 0.4, "--snapshot-path", "run")
    assert "Best agreement with the teacher" in said.out
    assert "boxwright predict run " in said.out.replace(f"{tmp_path}/", "")
    assert load("run").runtime.path.name == "last.keras"  # too few images to choose by
    assert "Agreement with the teacher" in Path("run/report.html").read_text()
    assert load("run").class_names == ("ring", "star")
    assert len(json.loads(Path("run/teacher.json").read_text())["boxes"]) == 13
    Path("teacher.keras").unlink()
    assert train(snapshot_path="run", resume=True).score_name == "agreement with the teacher"


def test_another_dataset_joins_training_by_class_name(tmp_path, capsys):
    write_sample("voc", tmp_path / "first", {"train": 12}, Size(128, 96))
    before = taught_plan("first").dataset
    write_voc(tmp_path / "new", "a", ("zebra", 1, 1, 30, 30), ("star", 5, 5, 20, 20), pixels=noise(0))
    for name, split in (("leak", "val"), ("again", "train")):
        write_voc(tmp_path / "new", name, ("ring", 2, 2, 40, 40))
        shutil.copy(before.splits[split][0].path, f"new/{name}.jpg")
    whole = load_whole({"format": "voc", "data": "new"})
    write_dataset({"train": whole.records}, whole.class_names, "yolo", tmp_path / "batch")

    plan = taught_plan("first", also=[("yolo", "batch")])
    after, names = plan.dataset, plan.dataset.class_names
    assert {record.digest for record in after.splits["val"]} == {record.digest for record in before.splits["val"]}
    assert names == (*before.class_names, "zebra")
    assert len(after.splits["train"]) == len(before.splits["train"]) + 1
    labels = {record.stem: sorted(names[label] for label in record.truth.labels) for record in after.splits["train"]}
    assert (labels["a"], "leak" in labels) == (["star", "zebra"], False)
    assert labels["again"] == ["ring", "triangle"]  # the batch lists no triangles, so the earlier one stays
    assert "2 replace earlier labels" in capsys.readouterr().err
    assert plan.card.config.also == (("yolo", str(tmp_path / "batch")),)
