import numpy as np
import pytest
from PIL import Image

from helpers import boxes_by_stem, load_whole, noise, voc_xml, write, write_image, write_voc

CAT, READ = ("cat", 11, 21, 50, 60), [["cat", 10, 20, 50, 60]]


def load(folder, **options):
    return load_whole({"format": "voc", "data": folder, **options})


def kinds(dataset):
    return sorted(problem.kind for problem in dataset.problems)


def sizes(dataset):
    return {name: len(records) for name, records in dataset.splits.items()}


def test_a_devkit_with_two_years(tmp_path):
    for year, lists in {"2007": {"trainval": "a\n", "test": "b\n"}, "2012": {"train": "c\n", "val": "d\n"}}.items():
        for split, stem in lists.items():
            base = tmp_path / "down" / "VOCdevkit" / f"VOC{year}"
            write(base / f"ImageSets/Main/{split}.txt", stem)
            write(base / f"ImageSets/Main/cat_{split}.txt", f"{stem[0]} -1\n")
            write(base / f"Annotations/{stem[0]}.xml", voc_xml(CAT))
            write_image(base / f"JPEGImages/{stem[0]}.JPG")
    write(tmp_path / "down/__MACOSX/._a.xml", b"\0\5")
    dataset = load(tmp_path)
    assert boxes_by_stem(dataset) == dict.fromkeys("abcd", READ)
    assert [record.stem for record in dataset.split("2007/trainval+2012/train")] == ["a", "c"]
    assert not dataset.problems


def test_split_folders_with_namesakes(tmp_path):
    write_voc(tmp_path / "train", "a", CAT)
    write(tmp_path / "valid/annotations/a.xml", voc_xml())
    write_image(tmp_path / "valid/images/a.png")
    dataset = load(tmp_path)
    assert {name: records[0].name for name, records in dataset.splits.items()} == {
        "train": "train/a.jpg",
        "val": "valid/images/a.png",
    }


def test_stale_lists_are_named_and_can_be_ignored(tmp_path):
    for stem in "abc":
        write_voc(tmp_path, stem, CAT)
    write(tmp_path / "ImageSets/Main/train.txt", "\ufeffa\r\n\r\ngone\r\n")
    assert kinds(load(tmp_path)) == ["labelled images in no split", "listed image without labels"]
    assert sizes(load(tmp_path, train_split="all")) == {"train": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    write(write_voc(tmp_path, "a"), voc_xml((" café ", 11, 21, "50.0", "60,0")).encode(encoding))
    assert boxes_by_stem(load(tmp_path)) == {"a": [["café", 10, 20, 50, 60]]}


def test_parts_stale_file_names_and_backgrounds(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    source = write_voc(tmp_path, "new", CAT, head="<filename>empty.jpg</filename><size><width>0</width></size>")
    write(source, source.read_text().replace("<name>", f"{part}<difficult>1</difficult><name>"))
    write_voc(tmp_path, "empty")
    dataset = load(tmp_path)
    assert boxes_by_stem(dataset) == {"empty": [], "new": READ}
    assert dataset.records[1].truth.difficult.tolist() == [True]


def test_repairs_serve_training_while_scoring_keeps_what_was_written(tmp_path):
    write_voc(tmp_path, "a", CAT, CAT, ("b", 50, 60, 11, 21), ("c", 0, 0, 500, 9), ("d", 5, 5, 5, 9), *[CAT] * 0)
    write_voc(tmp_path, "b", *[("cat", n, 5, 60, 60) for n in range(1, 20)])
    dataset = load(tmp_path)
    assert boxes_by_stem(dataset)["a"] == [["b", 10, 20, 50, 60], ["c", 0, 0, 120, 9], *READ]
    assert kinds(dataset) == ["box clipped", "box dropped as doubled", "box dropped as empty", "box reordered"]
    assert len(dataset.records[0].truth) == 5


@pytest.mark.parametrize(("stated", "expected"), [((80, 120), [10, 20, 50, 60]), ((120, 80), [20, 10, 60, 50])])
def test_boxes_follow_the_exif_turn_only_if_drawn_without_it(tmp_path, stated, expected):
    write_voc(tmp_path, "a", CAT, head="<size><width>{}</width><height>{}</height></size>".format(*stated))
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "a.jpg", noise(0), exif=exif)
    dataset = load(tmp_path)
    assert dataset.records[0].size == (80, 120)
    np.testing.assert_allclose(dataset.records[0].targets.boxes[0], expected)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('<!DOCTYPE a [<!ENTITY e "cat">]>' + voc_xml(("&e;", 1, 1, 9, 9)), "entities"),
        ("<annotation>" + "<a>" * 500 + "</a>" * 500 + "</annotation>", "nested"),
        (voc_xml(CAT)[:-9], "not valid XML"),
        (voc_xml(CAT, ("cat", 1, "nan", 9, 9)), "object 2"),
        (voc_xml(("cat", 0.1, 0.1, 0.5, 0.5)), "fractions"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, words):
    write(write_voc(tmp_path, "bad"), content)
    (problem,) = load(tmp_path).problems
    assert (problem.severity, problem.file) == ("error", "bad.xml")
    assert words in problem.message


def test_the_declared_encoding_counts_where_the_bytes_are_also_utf8(tmp_path):
    declaration = '<?xml version="1.0" encoding="GB2312"?>'
    write(write_voc(tmp_path, "a"), (declaration + voc_xml(("猫", 11, 21, 50, 60))).encode("gb2312"))
    assert load(tmp_path).class_names == ("猫",)
