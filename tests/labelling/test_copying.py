"""A dataset's copy, which begins as links to the photos."""

import shutil
import threading
from pathlib import Path

import pytest
from labelling.test_review import FORMATS, SIZE, content, files_in, named, write_data
from PIL import Image

from detection.data.images import read_header, read_image
from detection.labelling import copying
from detection.labelling.photos import Labels
from detection.labelling.sources import prepare_folder
from helpers import noise, write_image


def links_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_symlink()]


@pytest.mark.parametrize("format", FORMATS)
def test_a_copy_that_was_cut_off_is_usable_and_the_next_start_finishes_it(format, open_project):
    write_data(format)
    expected = content(format, "data")
    prepare_folder(["data"], Path("labels").resolve())
    assert links_in("labels") and content(format, "labels") == expected
    open_project((), ["data"])
    shutil.rmtree("data")
    assert not links_in("labels") and content(format, "labels") == expected


@pytest.mark.parametrize("format", FORMATS)
def test_a_photo_that_is_skipped_while_it_is_copied_stays_out(format, open_project, monkeypatch):
    write_data(format)
    before, has_skipped = files_in("data"), threading.Event()
    monkeypatch.setattr(copying, "flush_folder", lambda folder: has_skipped.wait(20))
    with monkeypatch.context() as patch:
        patch.setattr("detection.labelling.project.Project.wait_for_copy", lambda project: None)
        project = open_project((), ["data"])
    with project.lock:
        project.save(named(project, "p1.jpg"), Labels(status="skipped"), None)
    has_skipped.set()
    project.wait_for_copy()
    assert len(content(format, "labels")) == 11 and not links_in("labels") and files_in("data") == before


def test_a_photo_whose_pixels_are_damaged_is_skipped_with_its_boxes(open_project):
    write_data("voc")
    (photo := Path("data/JPEGImages/p1.jpg")).write_bytes(photo.read_bytes()[:2000])
    open_project((), ["data"])
    assert "p1" not in content("voc", "labels")
    labels = named(open_project((), ["data"]), "p1.jpg").labels
    assert (labels.status, len(labels.boxes)) == ("skipped", 2)


def test_an_original_that_is_away_is_copied_once_it_is_back(open_project, capsys):
    write_data("voc")
    expected = content("voc", "data")
    prepare_folder(["data"], Path("labels").resolve())
    away = Path("data/JPEGImages/p1.jpg").rename("away.jpg")
    open_project((), ["data"])
    assert "p1.jpg went away" in capsys.readouterr().err
    away.rename("data/JPEGImages/p1.jpg")
    open_project((), ["data"])
    assert not links_in("labels") and content("voc", "labels") == expected


def test_a_photo_that_is_added_to_the_dataset_later_is_offered(open_project):
    write_data("voc")
    assert len(open_project((), ["data"]).photos) == len(open_project((), ["data"]).photos) == 12
    write_image(Path("data/JPEGImages/new.jpg"), noise(99, SIZE))
    assert named(open_project((), ["data"]), "new.jpg").labels.status == "open"


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_header_gives_the_upright_size(orientation, suffix):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(noise(0, SIZE)).save(path := f"photo.{suffix}", exif=exif)
    assert read_header(path) == (*read_image(path).shape[1::-1], orientation)
