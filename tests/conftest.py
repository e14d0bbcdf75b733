import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

import detection  # noqa: F401  (it quiets TensorFlow, also for the processes that tests start)
from backbones import compact
from detection.backend.startup import backend_name, keep_triton_out
from detection.data.formats.sample import write_sample
from detection.utils.boxes import Size
from helpers import FEW_STAGES, plan_of, train_by, unaugmented

keep_triton_out()  # for the tests that call transformers themselves
_SLOWEST = (
    "pretrained_heads",
    "export",
    "command",
    "train",
    "promises",
    "distribution",
    "resume",
    "stored_features",
    "predict",
    "wiring",
)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the test processes end together."""
    places = {f"test_{name}": place for place, name in enumerate(_SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    for item in items if backend_name() != "tensorflow" else ():
        if item.get_closest_marker("tensorflow"):
            item.add_marker(pytest.mark.skip("needs the TensorFlow backend"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Ours is new for each run of the tests; downloaded weights stay where they are."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def whole_stages():
    stages, compact.STAGES = compact.STAGES, FEW_STAGES
    return stages


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Return a function that gives `make(folder)`, computed by the first of the test processes that asks for it."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def get(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (result := root / f"{name}.pickle").exists():
                result.write_bytes(pickle.dumps(make(root / name)))
            return pickle.loads(result.read_bytes())

    return get


@pytest.fixture(scope="session")
def shapes(made_once):
    """VOC data with 8 training and 5 validation images."""

    def write(folder):
        write_sample("voc", folder, {"train": 8, "val": 5}, Size(128, 96))
        return folder

    return made_once("shapes", write)


@pytest.fixture(scope="session")
def overfitted(shapes, whole_stages, made_once, tmp_path_factory):
    """A run at batch size 1 that validates on its eight training images. Without augmentation that takes seconds."""
    options = {"backbone": "compact", "fpn": "fpn", "width": 32, "batch_size": 1, "epochs": 2, "steps_per_epoch": 200}
    options |= {"format": "voc", "data": shapes, "val_split": "train"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compact, "STAGES", whole_stages)
        run = made_once("run", lambda folder: train_by(unaugmented(plan_of(options | {"snapshot_path": folder}))))
    own = shutil.copytree(run.folder, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)  # tests write reports there
    snapshots = {name: own / getattr(run, name).name for name in ("best_snapshot", "last_snapshot")}
    return replace(run, folder=own, **snapshots)
