import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from backbones.hub import download
from boxwright import InputError, load
from detection.inference.runtimes.ready import READY, ReadyDetector
from helpers import FIXTURES, as_numpy, cli, public_data, write


@pytest.fixture(scope="module", autouse=True)
def built_once():
    with pytest.MonkeyPatch.context() as patch:
        network = cache(lambda: build(READY["coco"], None))
        build = ReadyDetector.load_network
        patch.setattr(ReadyDetector, "load_network", lambda self, weights: network())
        yield build


def test_raw_outputs_are_those_of_transformers():
    network = READY["coco"].load_network(None)
    for size, wanted in json.loads((FIXTURES / "detr.json").read_text()).items():
        width, height = map(int, size.split("x"))
        outputs = as_numpy(network(np.float32(np.random.RandomState(0).randint(0, 256, (1, height, width, 3)))))
        corners = outputs["boxes"][0, ::9] / ((width, height) * 2)
        centred = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        np.testing.assert_allclose(outputs["logits"][0, ::9, ::13], wanted["logits"], atol=1e-3)
        np.testing.assert_allclose(centred, wanted["boxes"], atol=1e-3)


@pytest.mark.slow
def test_it_scores_on_a_dataset_that_spells_its_classes_otherwise(tmp_path):
    source = next(public_data("tiny_coco").rglob("instances_val2017.json"))
    content = json.loads(source.read_text())
    content["images"] = content["images"][:4]
    content["annotations"] = [
        a for a in content["annotations"] if a["image_id"] in {i["id"] for i in content["images"]}
    ]
    for category in content["categories"]:
        category["name"] = (
            "gnome" if category["id"] == content["annotations"][0]["category_id"] else category["name"].title()
        )
    data = write(tmp_path / "data/few.json", json.dumps(content))
    words = ["coco", data, "--images", public_data("tiny_coco"), "--image-size", 416, "--json"]
    said = cli("evaluate", "coco", *words)
    assert "does not know gnome" in said.err
    assert said.json["AP50"] > 0.3
    assert "Dining Table" in said.json["per_class"]


def test_a_local_file_is_known_by_its_tensors(tmp_path):
    assert load(download(READY["coco"].repository), image_size=320).runtime.card == replace(
        READY["coco"].card, image_size=(320, 320)
    )
    with pytest.raises(InputError, match="does not hold a ready detector"):
        load(download("facebook/dinov2-small"))
    write(tmp_path / "coco", "a file of that name wins")
    assert "coco is no model" in cli("predict", "coco", ".").err


def test_a_failed_download_names_the_way_to_a_local_file(built_once, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"detr-resnet-50 \(no route\).*give it as MODEL"):
        built_once(READY["coco"], None)
