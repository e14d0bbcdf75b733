"""Seeded properties that hold for every format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from boxwright import InputError, load_dataset
from detection.data.dataset import Record
from detection.data.formats.convert import write_dataset
from detection.data.formats.files import list_files
from detection.data.formats.table import FORMATS, LABEL_WRITERS, WRITERS
from detection.data.formats.writing import Labelled, UniqueStems
from detection.utils.boxes import Size
from eval.instances import Instances
from helpers import cli, load_whole, write, write_image

NAMES = ["no", "010", "a, b", 'say "x"', "<&>", "猫", "#1", "x: y"]
STEMS = ["a b", "A B", "train", "classes", "猫" * 80, "1.5", "50%25", "x.jpg"]
SIZE = Size(120, 80)


def random_records(seed, folder):
    random, records = np.random.default_rng(seed), []
    for number, stem in enumerate(random.permutation(STEMS)[:5]):
        count = random.integers(1, 4)
        corners = random.integers(0, 40, (count, 2))
        truth = Instances.of(
            np.hstack([corners, corners + random.integers(2, 40, (count, 2))]), random.permutation(8)[:count]
        )
        path = str(write_image(folder / f"{seed}_{number}.png"))
        records.append(Record(name=f"{stem}.png", path=path, source="", truth=truth, places=truth.labels, size=SIZE))
    return records


def write_flat(format, records, folder, model=""):
    stems, images = UniqueStems(["classes"]), []
    for record in records:
        images.append(Labelled(f"{stems.take(record.stem)}.png", SIZE, record.truth, model))
        write(folder / images[-1].file_name, Path(record.path).read_bytes())
    LABEL_WRITERS[format](images, NAMES, folder)


def write_as(format, records, folder):
    if format in WRITERS:
        return write_dataset({"train": records}, NAMES, format, folder)
    if format in LABEL_WRITERS:
        return write_flat(format, records, folder)
    rows = []
    for number, record in enumerate(records):
        write(folder / f"{number}.png", Path(record.path).read_bytes())
        boxes = [(NAMES[n], box) for n, box in zip(record.truth.labels, record.truth.boxes.tolist(), strict=True)]
        if format == "kitti":
            lines = (f"{name} 0 0 0 {' '.join(map(str, box))} 0 0 0 0 0 0 0\n" for name, box in boxes)
            write(folder / f"{number}.txt", "".join(lines))
        elif format == "createml":
            sides = (
                {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
                for _, (x1, y1, x2, y2) in boxes
            )
            listed = [{"label": name, "coordinates": each} for (name, _), each in zip(boxes, sides, strict=True)]
            write(folder / f"{number}.json", json.dumps([{"image": f"{number}.png", "annotations": listed}]))
        rows += [
            f'{number}.png,{",".join(map(str, box))},"{name.replace(chr(34), 2 * chr(34))}"' for name, box in boxes
        ]
    return write(folder / "boxes.csv", "\n".join(rows)) if format == "csv" else None


def by_content(records, names=NAMES):
    return {
        Path(record.path).read_bytes(): sorted(
            (names[label], *box)
            for label, box in zip(record.truth.labels, record.truth.boxes.round(2).tolist(), strict=True)
        )
        for record in records
    }


def read_back(format, folder):
    dataset = load_whole({"format": format, "data": folder})
    assert [each for each in dataset.problems if each.severity == "error"] == []
    return by_content(dataset.records, dataset.class_names)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", WRITERS)
def test_what_a_writer_wrote_reads_back_the_same(format, seed, tmp_path):
    records = random_records(seed, tmp_path)
    write_dataset({"train": records[:3], "val": records[3:]}, NAMES, format, tmp_path / "whole")
    assert read_back(format, "whole") == by_content(records)
    dataset = load_dataset(format, "whole")
    assert by_content(dataset.split("val"), dataset.class_names) == by_content(records[3:])


@pytest.mark.parametrize("model", ["", "run.keras"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", LABEL_WRITERS)
def test_labels_beside_their_images_read_back_the_same_and_tell_who_made_them(format, seed, model, tmp_path):
    write_flat(format, records := random_records(seed, tmp_path), tmp_path / "flat", model)
    assert read_back(format, "flat") == by_content(records)
    assert cli("check", "flat", "--json").json["model_labelled"] == (5 if model else 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", FORMATS)
def test_the_order_and_the_names_of_files_change_no_box(format, seed, tmp_path):
    records, random = random_records(seed, tmp_path), np.random.default_rng(seed)
    shuffled = [records[n] for n in random.permutation(len(records))]
    for record in shuffled:
        record.name, order = f"{random.integers(10**9)}.png", random.permutation(len(record.truth))
        record.truth = record.truth[order]
    write_as(format, shuffled, tmp_path / "data")
    shutil.move("data", moved := "my data (copy)")
    assert read_back(format, moved) == by_content(random_records(seed, tmp_path))


@pytest.mark.parametrize("format", FORMATS)
def test_a_mutated_label_file_gives_a_result_or_an_input_error(format, tmp_path):
    write_as(format, random_records(0, tmp_path), tmp_path / "data")
    files, random = (
        [path for path in sorted(Path("data").rglob("*.*")) if path.suffix != ".png"],
        np.random.default_rng(0),
    )
    pieces = [
        b"",
        b"-",
        b"1e999",
        b"NaN",
        b"null",
        b'"',
        b"\0",
        b"\xff",
        b"[]",
        b"{}",
        b"\n",
        b",",
        b"9" * 30,
        b"&a",
        b"<",
    ]
    outcomes = set()
    for _ in range(150):
        path = files[random.integers(len(files))]
        original = content = path.read_bytes()
        for _ in range(random.integers(1, 4)):
            start = random.integers(len(content) + 1)
            content = content[:start] + pieces[random.integers(len(pieces))] + content[start + random.integers(9) :]
        path.write_bytes(content)
        outcomes.add(cli("check", format, "data", "--json").status)
        path.write_bytes(original)
    assert outcomes == {0, 2}


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_a_name_that_a_format_cannot_hold_is_refused(format, tmp_path):
    with pytest.raises(InputError, match="control character"):
        LABEL_WRITERS[format]([], ["red\vfox"], tmp_path)


def test_linked_folders_are_listed_but_not_without_end(tmp_path):
    for number in range(9):
        write(tmp_path / f"d/f{number}/a.txt", "")
        for other in range(9):
            (tmp_path / f"d/f{number}/l{other}").symlink_to(f"../f{other}")
    listed = list_files(tmp_path / "d")
    assert {f"{tmp_path}/d/f3/a.txt", f"{tmp_path}/d/f3/l4/a.txt"} < set(listed)
    assert len(listed) <= 9 * 17


def test_frames_of_one_name_in_many_folders_find_their_own_images(tmp_path):
    for clip in range(40):
        write_image(tmp_path / f"data/images/cam{clip % 2}/clip{clip // 2}/frame.png")
        write(tmp_path / f"data/labels/cam{clip % 2}/clip{clip // 2}/frame.txt", "0 0.5 0.5 0.5 0.5")
    records = load_whole({"format": "yolo", "data": "data"}).records
    assert [each.source for each in records] == [
        each.path.replace("/images/", "/labels/")[:-3] + "txt" for each in records
    ]
    assert len(records) == 40


@pytest.mark.parametrize("option", ["--batch-size", "--workers", "--max-detections", "--epochs", "--time-limit"])
def test_every_count_has_a_limit(option):
    assert f"{option} must be at most" in cli("train", "voc", option, 10**12).err


def test_aliases_that_multiply_are_refused(tmp_path):
    lines = ["classes:", " - &a0 [x, x]", *(f" - &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 10))]
    assert "aliases included" in cli("train", "--config", write(tmp_path / "run.yaml", "\n".join(lines))).err
