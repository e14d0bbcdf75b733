import json

import pytest

from boxwright import InputError, load_dataset
from helpers import coco_file, load_whole, write, write_image, write_voc

CAT = ("cat", 1, 1, 9, 9)
FOLDS = {"train1": "abc", "test1": "d", "train2": "bcd", "test2": "a"}


def stems(dataset, split):
    return "".join(sorted(record.stem for record in dataset.split(split)))


@pytest.mark.parametrize(
    "folders",
    [
        {"train/Train": "train", "train/Bus": "train", "validation/Train": "val", "test/Train": "test"},
        {"train/train": "train", "train/val": "val", "test": "test"},
        {"training_data/train": "train", "training_data/valid": "val"},
        {"my test/obj_train_data": "train", "my test/obj_valid_data": "val"},
        {"val/Train": "val", "val/Test tube": "val", "train/Test tube": "train"},
    ],
)
def test_the_folder_beside_the_other_splits_names_the_split(folders, tmp_path):
    for number, folder in enumerate(folders):
        write_voc(tmp_path / "data" / folder, str(number), CAT)
    splits = load_whole({"format": "voc", "data": "data"}).splits
    assert {record.name.rpartition("/")[0]: split for split in splits for record in splits[split]} == folders


def test_lists_by_class_give_the_split_only_where_there_are_no_others(tmp_path):
    for stem in ("a", "b c", "d"):
        write_voc(tmp_path / "data", stem, CAT)
    for name, text in {"cat_train": "a.jpg 1\nb c.jpg -1", "dog_train": "a.jpg -1", "cat_val": "d.jpg 1"}.items():
        write(tmp_path / f"data/ImageSets/Main/{name}.txt", text)
    assert [stems(load_dataset("voc", "data"), split) for split in ("train", "val")] == ["ab c", "d"]
    write(tmp_path / "data/ImageSets/Main/train.txt", "a")
    assert stems(load_dataset("voc", "data"), "train") == "a"


def write_lists(folder, format, lists):
    for stem in "abcd":
        write_image(folder / f"{stem}.jpg")
        write_voc(folder, stem, CAT) if format == "voc" else write(folder / f"{stem}.txt", "0 0.5 0.5 0.5 0.5")
    for name, members in lists.items():
        files = [f"{stem}.jpg" for stem in members]
        if format == "coco":
            write(
                folder / f"{name}.json", json.dumps(coco_file(files, [(n, 1, [1, 1, 9, 9]) for n in range(len(files))]))
            )
        elif format == "csv":
            write(folder / f"{name}.csv", "".join(f"{file},1,1,9,9,cat\n" for file in files))
        else:
            write(folder / f"{name}.txt", "\n".join(files))


@pytest.mark.parametrize("format", ["voc", "coco", "yolo", "csv"])
def test_folds_are_chosen_by_name_and_never_joined(format, tmp_path):
    write_lists(tmp_path / "data", format, FOLDS)
    dataset = load_dataset(format, "data", train_split="train2", val_split="test2")
    assert (stems(dataset, "train"), stems(dataset, "val")) == ("bcd", "a")
    with pytest.raises(InputError, match="Pick one: --train-split"):
        load_dataset(format, "data")


@pytest.mark.parametrize("format", ["voc", "coco", "yolo", "csv"])
def test_parts_are_joined_and_a_number_that_no_file_has_is_refused(format, tmp_path):
    write_lists(tmp_path / "data", format, {"train2014": "ab", "train2017": "c", "val2017": "d"})
    dataset = load_dataset(format, "data")
    assert [stems(dataset, split) for split in ("train", "train2017", "val2017")] == ["abc", "c", "d"]
    for name in ("val2014", "val20", "train99"):
        with pytest.raises(InputError, match=f"no split '{name}'"):
            dataset.split(name)
