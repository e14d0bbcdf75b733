import json
from dataclasses import replace

import pytest

from boxwright import InputError, build_models, compare, load_dataset
from detection.config.card import ImageKey
from detection.snapshots.files import save_snapshot
from helpers import cli, write, write_voc


def test_a_few_images_get_no_verdict(overfitted, shapes, tmp_path):
    (tmp_path / "none.json").write_text("[]")
    figures = compare("none.json", overfitted.folder, "voc", shapes)
    assert (figures["images"], figures["too_few_images"], figures["significant"]) == (8, True, False)
    assert "8 images are too few for a verdict" in cli("compare", "none.json", overfitted.folder, "voc", shapes).out


def test_runs_that_held_out_different_images_are_compared_on_those_that_both_did(shapes, tmp_path, capsys):
    dataset = load_dataset("voc", shapes, train_split="all")
    model, _ = build_models(dataset, backbone="compact", fpn="simple", image_size=64)
    for name, held in {"a": slice(0, 6), "b": slice(4, 9), "c": slice(9, 12)}.items():
        keys = tuple(ImageKey(record.name, record.digest) for record in dataset.records[held])
        model.card = replace(model.card, held_out=keys, trained_on=())
        save_snapshot(model, tmp_path / f"{name}.h5")
    figures = compare("a.h5", "b.h5", "voc", shapes)
    assert (figures["split"], figures["images"]) == ("held-out", 2)
    assert "Using the 2 that neither trained on" in capsys.readouterr().err
    with pytest.raises(InputError, match="no image in common"):
        compare("a.h5", "c.h5", "voc", shapes)


def test_the_gate_fails_for_a_lost_class_and_only_if_asked(tmp_path):
    rows = []
    for number in range(30):
        write_voc(tmp_path / "data", f"p{number}", ("cat", 1, 1, 30, 30), ("dog", 41, 1, 70, 30))
        rows += [
            {"image_id": f"p{number}", "category_id": name, "bbox": [x, 0, 30, 30], "score": 0.9}
            for name, x in (("cat", 0), ("dog", 40))
        ]
    whole, lost = (write(tmp_path / f"{step}.json", json.dumps(rows[::step])) for step in (1, 2))
    said = cli("compare", whole, lost, "data", "--fail-if-worse", "--json")
    assert (said.status, said.json["worse"]) == (3, ["dog", "mAP"])
    assert (
        cli("compare", whole, lost, "data").status == cli("compare", lost, whole, "data", "--fail-if-worse").status == 0
    )
