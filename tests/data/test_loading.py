import numpy as np
import pytest

from boxwright import InputError, load_dataset
from detection.data.batches.sizes import choose_image_size
from helpers import boxes_by_stem, cli, load_whole, noise, public_data, write, write_voc

CAT = ("cat", 11, 21, 50, 60)


def held(dataset):
    return {record.stem for record in dataset.splits["val"]}


@pytest.mark.parametrize(
    ("kind", "name", "images", "boxes", "classes"),
    [
        ("voc", "bccd", 364, 4888, 3),
        ("coco", "chess", 289, 2870, 13),
        ("yolo", "aquarium", 638, 4817, 7),
        ("voc", "raccoon", 200, 217, 1),
        ("csv", "raccoon", 200, 217, 1),
        ("coco", "tiny_coco", 100, 852, 80),
    ],
)
def test_public_datasets_load_with_no_flag(kind, name, images, boxes, classes):
    said = cli("check", kind, public_data(name), "--json")
    assert (said.status, said.json["images"], said.json["boxes"], len(said.json["classes"])) == (
        0,
        images,
        boxes,
        classes,
    )


def test_three_forms_of_one_dataset_agree():
    folder = public_data("voc100")
    forms = {"voc": "pascalvoc_format", "coco": "coco_format_v1", "yolo": "yolo_format"}
    voc, *others = (
        boxes_by_stem(load_whole({"format": kind, "data": folder / "gts" / name, "images": folder / "images"}))
        for kind, name in forms.items()
    )
    assert sum(map(len, voc.values())) == 273
    for other in others:
        for stem, boxes in voc.items():
            assert len(other[stem]) == len(boxes)
            for name, *box in boxes:
                assert any(name == o[0] and np.abs(np.subtract(box, o[1:])).max() <= 1.01 for o in other[stem])


def test_new_images_move_no_old_one_across(tmp_path):
    for number in range(30):
        write_voc(tmp_path, f"old{number}", CAT)
    before = held(load_dataset("voc", tmp_path))
    for number in range(30):
        write_voc(tmp_path, f"new{number}", CAT)
    after = held(load_dataset("voc", tmp_path))
    assert before == {stem for stem in after if stem.startswith("old")} != set()


@pytest.mark.parametrize("group_by", [None, r"clip\d+"])
def test_frames_of_one_clip_stay_together(tmp_path, group_by):
    for clip, frame in np.ndindex(12, 4):
        pixels = noise([clip, frame]) if group_by else np.roll(noise(clip, (240, 160)), frame, axis=1)
        write_voc(tmp_path, f"clip{clip}_{frame}", CAT, pixels=pixels)
    stems = held(load_dataset("voc", tmp_path, group_by=group_by, val_fraction=0.4))
    assert 0 < len(stems) == 4 * len({stem.split("_")[0] for stem in stems}) < 48


def test_classes_are_chosen_ordered_and_merged(tmp_path):
    write_voc(tmp_path, "a", *[(name, 1, 1, 9, 9 + n) for n, name in enumerate(["bus", "car", "cat", "dog"])])
    dataset = load_dataset("voc", tmp_path, classes=["dog", "vehicle=car+bus"])
    assert dataset.class_names == ("dog", "vehicle")
    assert dataset.records[0].truth.labels.tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="Did you mean 'dog'"):
        load_dataset("voc", tmp_path, classes=["dogs"])


def test_all_errors_come_at_once_and_can_be_skipped(tmp_path):
    for stem in "abcd":
        write_voc(tmp_path, stem, CAT)
    assert len(load_dataset("voc", tmp_path).records) == 4  # which fills the cache
    write(tmp_path / "a.jpg", "changed")
    (tmp_path / "b.jpg").unlink()
    with pytest.raises(InputError, match=r"(?s)2 errors.*b\.xml.*a\.jpg.*--skip-bad-files"):
        load_dataset("voc", tmp_path)
    assert load_dataset("voc", tmp_path, skip_bad_files=True).skipped == ["a.jpg", "b"]


def test_validation_data_from_elsewhere(tmp_path):
    write_voc(tmp_path / "one", "a", ("dog", 1, 1, 9, 9))
    write_voc(tmp_path / "two", "a", CAT, ("dog", 1, 1, 9, 9))
    dataset = load_dataset("voc", tmp_path / "one", val_data=tmp_path / "two")
    assert [dataset.class_names[n] for n in dataset.splits["val"][0].truth.labels] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("size", "written", "expected"),
    [
        ((640, 480), None, (512, 384)),
        ((200, 300), None, (192, 288)),
        ((640, 480), 500, (500, 384)),
        ((9, 9), "333x517", (333, 517)),
    ],
)
def test_the_input_size_follows_the_images(tmp_path, size, written, expected):
    write_voc(tmp_path, "a", ("cat", 1, 1, 5, 5), pixels=noise(0, size))
    assert choose_image_size(load_dataset("voc", tmp_path).records, written) == expected
