import gc
import weakref

import datasets
import numpy as np
import pytest
from PIL import Image

from boxwright import Generator, InputError, check, load_dataset, make_dataset
from helpers import noise, write, write_image, write_voc

BOX = [10, 20, 50, 60]


def row(seed=0, **changes):
    return {"image": noise(seed), "boxes": [BOX], "labels": ["cat"]} | changes


def labels_of(dataset, split="train"):
    return [
        [
            (dataset.class_names[label], box)
            for label, box in zip(each.truth.labels, each.truth.boxes.round(4).tolist(), strict=True)
        ]
        for each in dataset.split(split)
    ]


@pytest.mark.parametrize(
    ("box_format", "box"), [("xyxy", BOX), ("xywh", [10, 20, 40, 40]), ("yolo", [0.25, 0.5, 1 / 3, 0.5])]
)
def test_every_form_of_row_gives_the_same_record(box_format, box, tmp_path):
    pixels = noise(0)
    path = write_image(tmp_path / "a.png", pixels)
    rows = [
        {"image": path, "boxes": [box], "labels": ["dog"]},
        {"image": "a.png", "boxes": np.array([box]), "labels": np.array([1])},
        {"image": pixels, "objects": {"bbox": [box], "category": [1]}},
        {"image": Image.open(path), "objects": [{"bbox": box, "category": "dog"}]},
        {"image": {"bytes": path.read_bytes(), "path": None}, "boxes": (tuple(box),), "labels": [1.0]},
        {"image": pixels, "boxes": [], "labels": []},
        {"image": pixels, "objects": []},
    ]
    dataset = make_dataset(rows, [row(1, boxes=[box])], class_names=["cat", "dog"], box_format=box_format)
    assert labels_of(dataset) == [[("dog", BOX)]] * 5 + [[]] * 2
    for record in dataset.split("train"):
        np.testing.assert_array_equal(record.load_image(), pixels)


def test_a_hugging_face_dataset_brings_its_class_names(tmp_path):
    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32")))}
    objects["category"] = datasets.List(datasets.ClassLabel(names=["zebra", "ant"]))
    columns = {
        "image": [Image.fromarray(noise(seed)) for seed in range(6)],
        "objects": [{"bbox": [[10, 20, 40, 40]], "category": [seed % 2]} for seed in range(6)],
    }
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    datasets.Dataset.from_dict(columns, features).save_to_disk(str(tmp_path / "stored"))
    rows = datasets.load_from_disk(str(tmp_path / "stored"))
    dataset = make_dataset(rows.select(range(4)), rows.select([4]), test=rows.select([5]), box_format="xywh")
    assert dataset.class_names == ("zebra", "ant")
    assert labels_of(dataset, "test") == [[("ant", BOX)]]
    images, targets = Generator(dataset, "val", image_size=(120, 80), batch_size=1)[0]
    np.testing.assert_array_equal(images[0], noise(4))
    assert (targets["boxes"].tolist(), targets["labels"].tolist()) == ([[BOX]], [[0]])


def test_rows_are_read_when_needed_and_their_pixels_are_let_go():
    given = []

    class Rows:
        def __len__(self):
            return 50

        def __getitem__(self, index):
            made = row(index)
            given.append(weakref.ref(made["image"]))
            return made

    dataset = make_dataset(Rows())
    gc.collect()
    assert (len(given), sum(each() is not None for each in given)) == (50, 0)
    assert len(dataset.split("val")) + len(dataset.split("train")) == 50 > len(dataset.split("train")) > 30
    Generator(dataset, batch_size=2)[0]
    assert len(given) == 52


def test_rows_of_paths_hold_out_the_images_that_their_files_do(tmp_path):
    for number in range(30):
        write_voc(tmp_path / "data", str(number), ("cat", 11, 21, 50, 60))
    rows = [row(image=path) for path in (tmp_path / "data").glob("*.jpg")]
    by_rows, by_files = (
        {record.stem for record in each.split("val")} for each in (make_dataset(rows), load_dataset("voc", "data"))
    )
    assert by_rows == by_files != set()


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"boxes": [BOX], "labels": ["cat"]}, "`image` is missing. It has: boxes, labels"),
        (row(image=noise(0) / 255), "`image` cannot be used.*uint8"),
        (row(image=noise(0).transpose(2, 0, 1)), r"`image`.*\[3, 80, 120\]"),
        (row(image=None), "`image` is a path"),
        (row(boxes=BOX), r"`boxes` must be \[N, 4\], not \[4\]"),
        (row(boxes=[BOX, [1, 2]]), "`boxes` must be numbers"),
        (row(boxes=[[0, 0, np.nan, 9]]), "`boxes`.*finite"),
        (row(labels=["cat", "cat"]), "`labels` must have one entry for each of the 1 boxes"),
        (row(labels=["cta"]), "`labels` holds 'cta'.*Did you mean 'cat'"),
        (row(labels=[1]), "`labels` holds 1.*from 0 to 0"),
        ({"image": noise(0), "objects": {"bbox": [BOX]}}, "`category` is missing"),
        ((noise(0), [BOX], [0]), "It is a tuple"),
    ],
)
def test_a_wrong_row_is_named_with_its_field(wrong, named):
    with pytest.raises(InputError, match=rf"val_rows\[1\]: .*{named}"):
        make_dataset([row()], [row(1), wrong], class_names=["cat"])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"train_rows": iter([row()])}, "`train_rows` needs a length and an index"),
        ({"train_rows": [row(labels=[0])]}, "class_names="),
        ({"train_rows": [row()], "box_format": "coco"}, "xyxy, xywh, yolo"),
        ({"train_rows": [row()], "box_format": "yolo"}, "fractions"),
        ({"train_rows": [row()], "class_names": "cat"}, "`class_names` must list"),
        ({"train_rows": [row(image="gone.jpg")]}, r"gone\.jpg.*missing"),
        ({"train_rows": [row(n, boxes=[[70, 50, 20, 10]]) for n in range(9)]}, "read as x, y, width, height"),
    ],
)
def test_wrong_arguments_are_named(arguments, named):
    with pytest.raises(InputError, match=f"(?s){named}"):
        make_dataset(**arguments)


def test_check_takes_rows_and_names_their_repairs():
    found = check(make_dataset([row(), row(1, boxes=[[100, 20, 130, 60]])], [row(2)]))
    assert (found["images"], found["splits"]["val"]["boxes"], found["classes"]) == (3, 1, ["cat"])
    assert ("box clipped", "train_rows[1]") in [(each["kind"], each["file"]) for each in found["problems"]]


def test_a_loaded_dataset_has_its_test_split_and_fails_only_when_a_bad_one_is_used(tmp_path):
    for split in ("train", "val", "test"):
        write_image(tmp_path / f"data/{split}/a.png")
        write(tmp_path / f"data/{split}/a.txt", f"0 0.25 0.5 {1 / 3} 0.5")
    assert labels_of(load_dataset("yolo", "data"), "test") == [[("0", BOX)]]
    write(tmp_path / "data/test/a.png", "no picture")
    dataset = load_dataset("yolo", "data")
    with pytest.raises(InputError, match=r"test/a\.png"):
        dataset.split("test")
    assert load_dataset("yolo", "data", skip_bad_files=True).split("test") == []
