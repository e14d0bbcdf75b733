from dataclasses import replace

import pytest

from boxwright import InputError, build_models, compare, load_dataset
from detection.config.card import ImageKey
from detection.snapshots.files import save_snapshot
from helpers import cli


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
