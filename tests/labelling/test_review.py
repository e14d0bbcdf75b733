"""A labelled dataset in the page: its copy, its suspects, and changes to many boxes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from boxwright import InputError
from detection.data.dataset import Record
from detection.data.formats.convert import write_dataset
from detection.labelling.photos import Box, Labels
from detection.utils.boxes import Size
from eval.instances import Instances
from helpers import boxes_by_stem, cli, load_whole, noise, write_image

NAMES, SIZE = ["cat", "dog", "fox"], Size(400, 300)
BOXES = [[40, 30, 120, 150], [200, 150, 320, 270]]
FORMATS = ["voc", "coco", "yolo"]


def write_data(format, count=12, change=lambda number, truth: truth):
    records = []
    for number in range(count):
        flags = {"voc": {"difficult": [0, number == 1]}, "coco": {"iscrowd": [0, number == 1]}}.get(format, {})
        truth = change(number, Instances.of(BOXES, [0, 1 + number % 2], **flags))
        path = str(write_image(Path(f"raw/p{number}.jpg"), noise(number, SIZE)))
        records.append(Record(name=f"p{number}.jpg", path=path, source="", truth=truth, places=truth.labels, size=SIZE))
    write_dataset({"train": records[:-4], "val": records[-4:-2], "test": records[-2:]}, NAMES, format, Path("data"))


def content(format, folder):
    dataset = load_whole({"format": format, "data": folder})
    assert not [each for each in dataset.problems if each.severity == "error"]
    splits = {record.stem: name for name, members in dataset.splits.items() for record in members}
    flags = {each.stem: (each.truth.difficult.sum(), each.truth.iscrowd.sum()) for each in dataset.records}
    return {stem: (splits[stem], boxes, flags[stem]) for stem, boxes in boxes_by_stem(dataset).items()}


def named(project, name):
    return next(photo for photo in project.photos if photo.name == name)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("format", FORMATS)
def test_the_copy_is_whole_takes_every_kind_of_edit_and_leaves_the_dataset_alone(format, open_project):
    write_data(format)
    expected, before = content(format, "data"), files_in("data")
    folder = next(Path("data").rglob("p0.jpg")).parent if format != "coco" else Path("data/train")
    if format != "yolo":  # where it would be background
        before[folder / "new.jpg"] = write_image(folder / "new.jpg", noise(99, SIZE)).read_bytes()
    project = open_project((), ["data"])
    assert content(format, "labels") == expected

    photo = named(project, "p1.jpg")
    project.save(photo, Labels(status="accepted", boxes=(Box(2, (0, 0, 0.5, 0.5)), photo.labels.boxes[1])), None)
    expected["p1"] = ("train", [["fox", 0, 0, 200, 150], ["fox", *BOXES[1]]], expected["p1"][2])
    project.save(left := named(project, "p8.jpg"), msgspec.structs.replace(left.labels, status="skipped"), None)
    skipped = expected.pop("p8")
    project.store.set_classes(["cat", "dog", "fox", "owl"])
    if format != "yolo" and (new := [each for each in project.photos if each.name == "new.jpg"]):
        project.save(new[0], Labels(status="accepted", boxes=(Box(3, (0, 0, 0.5, 0.5)),)), None)
        expected["new"] = ("train", [["owl", 0, 0, 200, 150]], (0, 0))
    assert content(format, "labels") == expected
    assert (project.changes()["photos left out"], project.changes()["boxes reclassified"]) == (1, 1)

    again = open_project((), ["data"])
    again.save(left := named(again, "p8.jpg"), msgspec.structs.replace(left.labels, status="accepted"), None)
    assert content(format, "labels") == expected | {"p8": skipped}
    assert files_in("data") == before


@pytest.mark.parametrize("format", FORMATS)
def test_classes_are_merged_deleted_and_renamed_with_undo(format, open_project):
    write_data(format)
    project, before = open_project((), ["data"]), content(format, "data")
    project.change_boxes(1, None, None)
    project.undo_change()
    assert content(format, "labels") == before
    project.change_boxes(0, 1, None)
    project.store.set_classes(["cat", "pet", "fox"])
    project.close()
    assert cli("check", format, "labels", "--json").json["per_class"] == {"pet": 18, "fox": 6}


def test_the_copy_of_one_dataset_is_no_output_for_another(open_project):
    write_data("voc")
    open_project((), ["data"])
    for path in Path("data").rglob("*.jpg"):
        write_image(path, noise(0, (50, 50)))
    with pytest.raises(InputError, match="copy of another dataset"):
        open_project((), ["data"])


def spoilt(number, truth):
    changes = {
        0: truth[:1],
        2: replace(truth, labels=truth.labels[::-1] * [1, 0] + [0, 1]),
        3: Instances.of([[80, 30, 160, 150], BOXES[1]], truth.labels),
        4: Instances.concatenate([truth, Instances.of([(300, 10, 380, 100)], [0])]),
        5: Instances.concatenate([truth, Instances.of([(10, 280, 12, 281)], [0], difficult=[1])]),
    }
    return changes.get(number, truth)


def test_one_key_settles_each_suspect(open_page):
    write_data("coco", 40, spoilt)
    shutil.copyfile("data/train/p6.jpg", "data/val/p36.jpg")
    shutil.rmtree("data/images")
    page = open_page(classes=(), sources=["data"])
    found = {
        each.file: Instances.detected(
            Instances.of(BOXES, [0, 0]).boxes / (SIZE * 2), [0.9, 0.9], [0, 1 + int(each.name[1:-4]) % 2]
        )
        for each in page.project.photos
    }
    page.project._review.take(found)
    page.until(
        lambda: page.project.status()["review"]["checked"] and len(page.project._review.status(99)["suspects"]) == 6
    )
    page.load()
    page.until(lambda: page.find("#agree")[0].is_displayed())
    page.browser.save_screenshot("suspect.png")
    asked = []
    while "?" in (question := page.text("#suspect")):
        asked.append(question.split()[0])
        page.press("x" if "Leave" in question else "y")
        page.until(lambda: page.text("#suspect") != question)
        page.settle()
    assert sorted(asked) == ["Add", "Change", "Delete", "Delete", "Leave", "Move"]
    expected = {f"p{n}": [["cat", *BOXES[0]], [NAMES[1 + n % 2], *BOXES[1]]] for n in range(40)}
    assert {stem: boxes for stem, (_, boxes, _) in content("coco", "labels").items()} == expected
    assert json.dumps(page.project.changes()).count(": 1") == 3


def test_crops_are_reclassified_in_the_grid_and_photos_are_filtered(open_page):
    write_data("yolo")
    page = open_page(classes=(), sources=["data"])
    page.find("#classes .count")[1].click()
    page.until(lambda: len(page.find("#crops button")) == 6)
    for cell in page.find("#crops button")[:2]:
        cell.click()
    page.press("1")
    page.until(lambda: len(page.find("#crops button")) == 4)
    assert cli("check", "labels", "--json").json["per_class"] == {"cat": 14, "dog": 4, "fox": 6}
    page.press("z", holding=Keys.CONTROL)
    page.until(lambda: len(page.find("#crops button")) == 6)
    Select(page.find("#filter-class")[0]).select_by_visible_text("fox")
    Select(page.find("#filter-split")[0]).select_by_visible_text("val")
    assert [each.text for each in page.find("#photos .name")] == ["p9.jpg"]
    page.find("#photos button")[0].click()
    page.until(lambda: page.text("#photo-name") == "p9.jpg" and not page.find("#grid")[0].is_displayed())
