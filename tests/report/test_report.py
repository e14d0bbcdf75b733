import base64
import csv
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from detection.report import captions
from detection.report.captions import Mark, write_captions
from detection.training.storage.state import write_history
from eval.geometry import intersection
from helpers import cli, coco_file, write, write_image

MARKUP = '<script>alert("$x^$")</script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_run_ends_with_a_page_that_needs_nothing_else(overfitted):
    page = Page(overfitted.folder / "report.html")
    assert f"{overfitted.mAP:.3f}" in page.text
    assert sum(source.startswith("data:image/svg") for source in page.sources) == 4
    assert all(source.startswith("data:") for source in page.sources)


@pytest.mark.parametrize("with_images", [True, False])
def test_markup_in_names_stays_text(tmp_path, with_images):
    name = "<b onload=x>.jpg"
    write(tmp_path / "data/labels.json", json.dumps(coco_file([name], [(0, 1, [1, 1, 30, 30])], [(1, MARKUP)])))
    if with_images:
        write_image(tmp_path / "data" / name)
    rows = [{"image_id": 0, "category_id": 1, "bbox": [x, 1, 30, 30], "score": 0.8 + x / 600} for x in (1, 60)]
    said = cli("score", write(tmp_path / "found.json", json.dumps(rows)), "coco", "data", "--report", "--json")
    page = Page(tmp_path / "report.html")
    assert page.tags.isdisjoint({"script"})
    assert MARKUP in page.text
    assert name in page.text
    assert name in said.json["label_mistakes"][0]["file"]
    assert any("image/jpeg" in source for source in page.sources) == with_images
    for source in filter(lambda each: "svg" in each[:20], page.sources):
        tags = [element.tag for element in ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).iter()]
        assert not any(re.search("script", tag) for tag in tags)


def test_no_detections_still_make_a_report(shapes, tmp_path):
    said = cli("score", write(tmp_path / "none.json", "[]"), "voc", shapes, "--report", "--json")
    assert (said.json["mAP"], said.json["threshold"], said.json["interval"]) == (
        0,
        None,
        [0, pytest.approx(0.154, abs=0.001)],
    )
    assert "not found at all" in Page(tmp_path / "report.html").text


def test_no_cell_of_the_history_is_a_formula(tmp_path):
    write_history(tmp_path, [{"epoch": 1, "AP/=1+1": 0.5, "=mine": 2}])
    with (tmp_path / "history.csv").open() as file:
        assert next(csv.reader(file))[-2:] == ["'=mine", "AP/=1+1"]


def test_captions_hide_neither_each_other_nor_small_objects(monkeypatch):
    corners = np.random.default_rng(0).uniform(0, 580, (120, 2))
    marks = [Mark(box, (255, 0, 0), "person", "0.87") for box in np.hstack([corners, corners + 24])]
    picture, placed = Image.new("RGB", (640, 640)), []
    monkeypatch.setattr(picture, "paste", lambda label, at: placed.append([*at, *np.add(at, label.size)]))
    assert not write_captions(picture, marks, 12)
    assert len(placed) > 30
    assert np.count_nonzero(intersection(np.array(placed), np.array(placed))) == len(placed)
    assert intersection(np.array(placed), np.array([mark.box for mark in marks])).max() <= 24 * 24 / 4


def test_no_caption_lies_under_the_legend(monkeypatch):
    boxes = [[0, 0, 640, 640]] * 30  # whose captions go to the corners
    picture, placed = Image.new("RGB", (640, 640)), []
    monkeypatch.setattr(picture, "paste", lambda label, at: placed.append([*at, *np.add(at, label.size)]))
    assert not write_captions(picture, [Mark(np.array(box), (255, 0, 0), "wall") for box in boxes], 12, legend=True)
    assert np.count_nonzero(intersection(np.array(placed), np.array(placed))) == len(placed) > 2


def test_the_legend_needs_no_font_of_the_systems(monkeypatch, capsys):
    monkeypatch.setattr(captions, "_FONTS", ())
    captions._warn_of_font.cache_clear()
    crowd = [Mark(np.array([0, 0, 640, 640]), (255, 0, 0), "fish")] * 30
    assert not write_captions(Image.new("RGB", (640, 640)), crowd, 12, legend=True)
    assert "font" not in capsys.readouterr().err
