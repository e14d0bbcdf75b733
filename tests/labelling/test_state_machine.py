"""Whatever is done to the photos, the folder and the process, a saved label stays with its photo."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from detection.labelling.photos import Box, Labels, digest_of
from detection.labelling.store import LabelStore
from helpers import cli, noise, write_image

NAMES = ["cat", "dog"]
photo_numbers = st.integers(0, 3)
drawn = st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from([0.25, 0.5, 1.0])), max_size=2, unique=True)
statuses = st.sampled_from(["open", "accepted", "accepted", "skipped"])


class Killed(BaseException):
    pass


class Labelling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.photos, self.folder = self.root / "photos", self.root / "labels"
        self.folder.mkdir()
        # BMP files, so that all have one size. Two names differ only in their Unicode form.
        names = ["caf\u00e9.bmp", "cafe\u0301.bmp", "a.bmp", "b.bmp"]
        self.digests = [
            digest_of(write_image(self.photos / str(n % 2) / name, noise(n))) for n, name in enumerate(names)
        ]
        self.saved, self.steps = dict.fromkeys(range(4), ("open", [])), []
        self.restart()

    def teardown(self):
        shutil.rmtree(self.root)

    def photo(self, number):
        (photo,) = (each for each in self.store.photos if each.digest == self.digests[number])
        return photo

    def stored(self, number):
        labels = self.photo(number).labels
        return labels.status, [(self.store.class_names[box.label], box.corners[2]) for box in labels.boxes]

    def save(self, number, status, boxes):
        own = tuple(Box(self.store.class_names.index(name), (0, 0, side, side)) for name, side in boxes)
        self.store.save(self.photo(number), Labels(status=status, boxes=own), None)
        self.saved[number] = status, boxes

    @rule()
    def restart(self):
        before = {path: path.read_bytes() for path in self.folder.rglob("*.txt")}
        self.store = LabelStore(self.folder, sorted(map(str, self.photos.rglob("*.bmp"))), NAMES)
        assert {path: path.read_bytes() for path in self.folder.rglob("*.txt")} == before

    @rule(number=photo_numbers, status=statuses, boxes=drawn)
    def edit(self, number, status, boxes):
        self.steps.append((number, *self.saved[number]))
        self.save(number, status, boxes)

    @rule()
    def undo(self):
        if self.steps:
            self.save(*self.steps.pop())

    @rule(number=photo_numbers, status=statuses, boxes=drawn, writes=st.integers(0, 2))
    def kill_in_a_save(self, number, status, boxes, writes):
        left = iter(range(writes))

        def dying(original):
            def write(*arguments, **options):
                if next(left, None) is None:
                    raise Killed
                return original(*arguments, **options)

            return write

        before = self.saved[number]
        try:
            with (
                mock.patch.object(Path, "replace", dying(Path.replace)),
                mock.patch.object(Path, "unlink", dying(Path.unlink)),
            ):
                self.save(number, status, boxes)
        except Killed:
            self.restart()
            self.saved[number] = self.stored(number)
            assert self.saved[number][1] in (before[1], boxes)

    @rule()
    def swap_two_frames_and_rename_their_folder(self):
        first, *_, last = sorted(self.photos.rglob("*.bmp"))
        contents = first.read_bytes(), last.read_bytes()
        last.write_bytes(contents[0])
        first.write_bytes(contents[1])
        self.photos = self.photos.rename(self.photos.with_name(self.photos.name + "x"))
        self.restart()

    @rule()
    def split_the_folder(self):
        for number, image in enumerate(sorted(self.folder.glob("images/*.bmp"))):
            split = ("train", "val")[number % 2]
            os.renames(image, self.folder / "images" / split / image.name)
            os.renames(
                self.folder / "labels" / f"{image.stem}.txt", self.folder / "labels" / split / f"{image.stem}.txt"
            )
        self.change_settings(train="images/train", val="images/val")

    @rule()
    def reorder_the_classes_in_another_tool(self):
        for file in self.folder.glob("labels/**/*.txt"):
            file.write_text("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in file.read_text().splitlines()))
        self.change_settings(names=self.store.class_names[::-1])

    def change_settings(self, **changed):
        file = self.folder / "data.yaml"
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changed))
        self.restart()

    @invariant()
    def every_photo_has_what_was_saved(self):
        assert {number: self.stored(number) for number in self.saved} == self.saved
        accepted = sum(status == "accepted" for status, _ in self.saved.values())
        assert (
            len(list(self.folder.glob("images/**/[!.]*.bmp")))
            == len(list(self.folder.glob("labels/**/*.txt")))
            == accepted
        )


TestLabelling = Labelling.TestCase
TestLabelling.settings = settings(
    derandomize=True,
    max_examples=20,
    stateful_step_count=15,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
)


@pytest.mark.parametrize("gone", ["labels/images", "photos"])
def test_missing_files_cost_no_label(gone, photos, capsys):
    (folder := Path("labels").resolve()).mkdir()
    store = LabelStore(folder, list(map(str, photos)), NAMES)
    store.save(store.photos[0], labels := Labels(status="accepted", boxes=(Box(0, (0, 0, 1, 1)),)), None)
    shutil.move(gone, "away")
    store = LabelStore(folder, [str(each) for each in photos if each.exists()], NAMES)
    if gone == "photos":
        store.save(store.photos[0], Labels(status="skipped", boxes=labels.boxes), None)
        (photo,) = (store := LabelStore(folder, [], NAMES)).photos
        store.save(photo, labels, None)
    else:
        assert "has labels for 1 image that it lacks" in capsys.readouterr().err
        shutil.move("away", gone)
    assert cli("check", "labels", "--json").json["boxes"] == 1
