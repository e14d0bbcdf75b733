import os
from pathlib import Path

import pytest

from backbones import compact
from boxwright import train
from detection.boxes import Size
from detection.data.batches.augment import NO_AUGMENTATION
from detection.data.formats.sample import write_sample
from helpers import FEW_STAGES


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Ours is new for each run of the tests; downloaded weights stay where they are."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def whole_stages():
    stages, compact._STAGES = compact._STAGES, FEW_STAGES
    return stages


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """VOC data with 8 training and 5 validation images."""
    folder = tmp_path_factory.mktemp("data") / "shapes"
    write_sample("voc", folder, {"train": 8, "val": 5}, Size(128, 96))
    return folder


@pytest.fixture(scope="session")
def overfitted(shapes, whole_stages, tmp_path_factory):
    """A run at batch size 1 that validates on its eight training images. Without augmentation that takes seconds."""
    options = {"backbone": "compact", "fpn": "fpn", "width": 32, "batch_size": 1, "epochs": 2, "steps_per_epoch": 200}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compact, "_STAGES", whole_stages)
        patch.setattr("detection.training.fitting.Augmentation", lambda **options: NO_AUGMENTATION)
        patch.setattr("detection.training.fitting.plan_augmentation", lambda *arguments: (False, 0))
        return train("voc", shapes, val_split="train", snapshot_path=tmp_path_factory.mktemp("run"), **options)
