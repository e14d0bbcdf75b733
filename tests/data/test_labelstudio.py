import json
from pathlib import Path

import pytest

from helpers import boxes_by_stem, cli, load_whole, write, write_image


def region(kind="rectanglelabels", name="tin", **value):
    named = {kind: [name]} if kind.endswith("labels") else {}
    return {"id": "r", "type": kind, "original_width": 120, "original_height": 80, "value": value | named}


BOX = region(x=10, y=25, width=50, height=50)


def read(*tasks):
    for number in range(len(tasks)):
        write_image(Path(f"data/images/shelf {number}.jpg"))
    listed = [{"data": {"img": f"/data/upload/1/0a1b2c3d-shelf%20{n}.jpg"}} | task for n, task in enumerate(tasks)]
    write(Path("data/project-1.json"), json.dumps(listed))
    return load_whole({"format": "labelstudio", "data": "data"})


@pytest.mark.parametrize(
    ("results", "corners"),
    [
        ([BOX], [12, 20, 72, 60]),
        ([region(x=50, y=10, width=25, height=50, rotation=90)], [20, 8, 60, 38]),
        ([region("polygonlabels", points=[[10, 50], [60, 25], [30, 75]])], [12, 20, 72, 60]),
        ([region("ellipselabels", x=50, y=50, radiusX=10, radiusY=25)], [48, 20, 72, 60]),
        ([region("rectangle", x=10, y=25, width=50, height=50), region("labels")], [12, 20, 72, 60]),
    ],
)
def test_a_regions_box_is_its_extent_in_pixels(results, corners):
    assert boxes_by_stem(read({"annotations": [{"result": results}]})) == {"shelf 0": [["tin", *corners]]}


def test_only_what_a_person_submitted_counts():
    other = {"result": [region(name="jar", x=0, y=0, width=50, height=50)]}
    dataset = read(
        {"annotations": [other | {"updated_at": "2030-02"}, {"result": [BOX], "updated_at": "2030-01"}]},
        {"annotations": [{"result": [BOX], "ground_truth": True}, other], "predictions": [7]},
        {"annotations": [{"result": []}]},
        {"annotations": [{"result": [], "was_cancelled": True}]},
        {"annotations": [], "predictions": [other]},
    )
    names = {stem: [box[0] for box in boxes] for stem, boxes in boxes_by_stem(dataset).items()}
    assert names == {"shelf 0": ["jar"], "shelf 1": ["tin"], "shelf 2": []}
    assert "2 tasks that nobody labelled" in cli("check", "data").err
    for data in ("data", "data/project-1.json"):
        assert "give labelstudio as FORMAT" in cli("check", "coco", data).err
