import pytest

from detection.utils.errors import InputError
from helpers import boxes_by_stem, load_whole, write, write_image

ROW, READ = "1 0.25 0.5 0.25 0.5\n", [15, 20, 45, 60]


def load(path):
    return load_whole({"format": "yolo", "data": path})


def label(folder, split, stem, rows=ROW):
    write_image(folder / "images" / split / f"{stem}.jpg")
    write(folder / "labels" / split / f"{stem}.txt", rows)


def stems(dataset):
    return {name: [record.stem for record in records] for name, records in dataset.splits.items()}


@pytest.mark.parametrize(
    "rows",
    [
        "\ufeff1.0\t0.25  0.5\t0.25 0.5\r\n\r\n",
        "1 .125 .25 .375 .25 .3 .75",
        "1,0.25,0.5,0.25,0.5",
        "1 0,25 0,5 0,25 0,5",
    ],
)
def test_rows_as_people_type_them(tmp_path, rows):
    label(tmp_path, "train", "a", rows)
    write(tmp_path / "labels/train/classes.txt", "cat\r\ndog\r\n")
    write(tmp_path / "README.txt", "About these 2 classes")
    write_image(tmp_path / "images/train/nothing.jpg")
    assert boxes_by_stem(load(tmp_path)) == {"a": [["dog", *READ]], "nothing": []}


def test_the_yaml_decides_splits_and_names_even_with_foreign_paths(tmp_path):
    for split, stem in [("day", "a"), ("night", "b"), ("valid", "c")]:
        label(tmp_path, split, stem)
    write(
        tmp_path / "data.yaml",
        "path: /home/x\ntrain: [images/day, D:\\set\\images\\night]\nval: ../images/val\ntest:\nnames: {0: yes, 1: no}",
    )
    dataset = load(tmp_path)
    assert stems(dataset) == {"train": ["a", "b"], "val": ["c"]}
    assert dataset.class_names == ("yes", "no")


def test_a_yaml_kept_apart_from_its_dataset(tmp_path):
    label(tmp_path / "sets/pets", "train", "a")
    settings = write(tmp_path / "configs/pets.yaml", "path: ../sets/pets\ntrain: images/train\nnames: [cat, dog]")
    assert boxes_by_stem(load(settings)) == {"a": [["dog", *READ]]}


def test_darknet(tmp_path):
    for stem in "ab":
        write_image(tmp_path / f"obj/{stem}.jpg")
        write(tmp_path / f"obj/{stem}.txt", ROW)
    write(tmp_path / "obj.data", "classes = 2\ntrain = data/first.txt\nvalid = data/test.txt\nnames = data/obj.names")
    write(tmp_path / "obj.names", "cat\ndog\n")
    write(tmp_path / "first.txt", "data/obj/a.jpg\n")
    write(tmp_path / "test.txt", "data/obj/b.jpg\n")
    assert stems(load(tmp_path)) == {"train": ["a"], "val": ["b"]}


@pytest.mark.parametrize(
    ("rows", "words"),
    [("2 .5 .5 .1 .1", "class 2"), ("0 60 40 20 20", "no fraction"), ("0 .5 .5 .1 .1 .9", "5 numbers"), ("x", "'x'")],
)
def test_bad_rows_are_errors_with_their_line(tmp_path, rows, words):
    label(tmp_path, "train", "a", ROW + rows)
    write(tmp_path / "data.yaml", "names: [cat, dog]")
    (problem,) = load(tmp_path).problems
    assert (problem.severity, problem.file, problem.message[:6]) == ("error", "labels/train/a.txt", "line 2")
    assert words in problem.message


@pytest.mark.parametrize(
    ("settings", "words"),
    [("names: [a, b]\nnc: 3", "nc"), ("names: " + "[" * 999, "nested"), ("names: {0: a, 0: b}", "twice")],
)
def test_settings_that_cannot_be_trusted_are_refused(tmp_path, settings, words):
    label(tmp_path, "train", "a")
    write(tmp_path / "data.yaml", settings)
    with pytest.raises(InputError, match=f"data.yaml: .*{words}"):
        load(tmp_path)


def test_yaml_tags_build_no_objects(tmp_path):
    label(tmp_path, "train", "a")
    write(tmp_path / "data.yaml", "names: [a, b]\ndownload: !!python/object/apply:os.mkdir [made]")
    assert load(tmp_path).class_names == ("a", "b")
    assert not (tmp_path / "made").exists()
