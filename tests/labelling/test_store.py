"""What `label` keeps on disk, and how a later run finds it again."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from boxwright import InputError
from detection.data.images import decode_image, read_image
from detection.labelling import store
from detection.labelling.journal import JOURNAL_FILE
from detection.labelling.photos import PREVIEW_SIDE, Box, Labels, Photo, picture
from helpers import boxes_by_stem, cli, load_whole, noise, scene, write, write_image

CAT, DOG = Box(0, (0.25, 0.5, 0.75, 1.0)), Box(1, (0.0, 0.0, 0.5, 0.2))


def save(project, name, status, *boxes):
    (photo,) = (each for each in project.store.photos if each.path.endswith(name))
    project.save(photo, Labels(status=status, boxes=boxes), None)


def labels_of(project):
    return {photo.name: (photo.labels.status, photo.labels.boxes) for photo in project.opened}


def dataset():
    return boxes_by_stem(load_whole({"format": "yolo", "data": "labels"}))


def test_only_accepted_photos_are_in_the_dataset_and_all_edits_come_back(photos, open_project):
    before, project = [each.read_bytes() for each in photos], open_project()
    save(project, "0.jpg", "accepted", CAT, DOG)
    save(project, "1.jpg", "accepted")
    save(project, "2.jpg", "open", DOG)
    save(project, "3.jpg", "accepted", CAT)
    save(project, "3.jpg", "skipped", CAT)
    assert dataset() == {"0": [["cat", 100, 150, 300, 300], ["dog", 0, 0, 200, 60]], "1": []}
    assert cli("check", "labels").status == 0
    assert [each.read_bytes() for each in photos] == before

    again = open_project()
    assert labels_of(again) == {
        "0.jpg": ("accepted", (CAT, DOG)),
        "1.jpg": ("accepted", ()),
        "2.jpg": ("open", (DOG,)),
        "3.jpg": ("skipped", (CAT,)),
    }
    assert again.photos[again.next_id(None)].name == "2.jpg"
    assert sorted(Path(file).name for file in again._proposals.taught) == ["0.jpg", "1.jpg"]


def test_the_same_command_does_not_bring_a_renamed_class_back(photos, open_project):
    project = open_project()
    save(project, "0.jpg", "accepted", DOG)
    project.store.set_classes(["cat", "no: 猫", "010"])
    assert open_project(["dog", "cat", "fox"]).store.class_names == ["cat", "no: 猫", "010", "fox"]
    assert dataset() == {"0": [["no: 猫", 0, 0, 200, 60]]}
    for names in (["a", "a", "b"], ["a", " ", "b"], ["a"], ["a", "b", "c\nd"]):
        with pytest.raises(InputError):
            project.store.set_classes(names)


@pytest.mark.parametrize("change", ["moved", "no journal", "other photos"])
def test_accepted_photos_are_found_again_by_their_content(change, photos, open_project):
    save(open_project(), "0.jpg", "accepted", CAT)
    if change == "no journal":
        Path("labels", JOURNAL_FILE).unlink()
    else:
        shutil.move("photos", "elsewhere")
    if change == "other photos":
        write_image(Path("photos/0.jpg"), noise(9))
    project = open_project(sources=["elsewhere" if change == "moved" else "photos"])
    assert labels_of(project) == {"0.jpg": ("accepted", (CAT,))}
    assert len(project.store.photos) == (2 if change == "other photos" else 4)
    if change == "other photos":
        save(project, "photos/0.jpg", "accepted", DOG)
        assert sorted(dataset()) == ["0", "0_2"]


def test_edits_in_another_tool_count_and_a_broken_file_is_not_overwritten(photos, open_project):
    save(open_project(), "0.jpg", "accepted", CAT)
    write(Path("labels/labels/0.txt"), "1 0.25 0.1 0.5 0.2\r\n")
    assert labels_of(open_project()) == {"0.jpg": ("accepted", (DOG,))}
    write(Path("labels/labels/0.txt"), "1 0.25 oops 0.5 0.2")
    with pytest.raises(InputError, match=r"0\.txt"):
        open_project()


def test_a_full_disk_or_a_kill_in_a_save_leaves_no_photo_as_background(photos, open_project, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "")

    project = open_project()
    save(project, "0.jpg", "accepted", CAT)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Free some space"):
        patch.setattr(store, "copy_photo", full)
        save(project, "1.jpg", "accepted", DOG)
    assert list(dataset()) == ["0"]
    write(Path("labels/labels/1.txt"), "1 0.25 0.1 0.5 0.2")  # as a kill between the two files leaves it
    assert labels_of(open_project())["1.jpg"] == ("accepted", (DOG,))
    assert cli("check", "labels").status == 0


def test_any_file_name_gets_labels_of_its_own(open_project):
    names = ["a/x.jpg", "b/x.jpg", "b/X.png", "classes.jpg", "train.jpg", "<b>&.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for number, name in enumerate(names):
        write_image(Path("photos", name), noise(number))
    project = open_project()
    for number, name in enumerate(names, 1):
        save(project, name, "accepted", *(Box(0, (0, 0, 1, n / 10)) for n in range(1, number)))
    assert sorted(map(len, dataset().values())) == list(range(len(names)))
    assert open_project().status()["accepted"] == len(names)


def test_the_order_prefers_what_is_new_and_names_what_is_damaged(open_project, capsys):
    for number in range(9):
        write_image(Path(f"photos/{number}.png"), scene((number // 7 * (number - 6), 0, 0, 150, 100 + number)))
    write(Path("photos/cut.jpg"), write_image(Path("whole.jpg")).read_bytes()[:700])
    project = open_project()
    names = [
        project.photos[project.next_id(project.photos.index(project.opened[-1]) if project.opened else None)].name
        for _ in range(9)
    ]
    assert {"7.png", "8.png"} < set(names[:3])
    assert (project.status()["damaged"], project.status()["total"]) == (["cut.jpg"], 9)
    assert "cut.jpg is cut short" in capsys.readouterr().err


def test_turned_and_deep_photos_show_as_training_sees_them(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    turned = write_image(tmp_path / "turned.jpg", noise(0), exif=exif)
    deep = write_image(tmp_path / "deep.png", noise(1)[..., 0].astype(np.uint16) * 4 + 20_000)
    for path in (turned, deep):
        shown = decode_image(picture(Photo(str(path)), PREVIEW_SIDE))
        assert shown.orientation == 1
        assert np.abs(shown.pixels - read_image(path).astype(int)).mean() < 3  # JPEG's loss


def test_a_folder_of_other_files_is_no_output(photos):
    write(Path("labels/0.txt"), "0 0.5 0.5 1 1")
    said = cli("label", "photos", "--no-browser")
    assert (said.status, os.listdir("labels")) == (2, ["0.txt"])  # noqa: PTH208
    assert "Choose another --output" in said.err
