import csv
import errno
import os
import shutil
import signal
from pathlib import Path

import keras
import numpy as np
import pytest

from boxwright import InputError, train
from detection.snapshots.files import read_card
from detection.training.storage.folder import RunFolder
from detection.utils.errors import Terminated
from detection.utils.storage import read_tree
from helpers import TINY, cli, finish, start_run, untimed, write

OPTIONS = {"epochs": 6, "steps_per_epoch": 3, "patience": 2, "seed": 3}


class Score(keras.callbacks.Callback):
    """As in scripted_run.py. It can also send a signal after a step."""

    def __init__(self, step=None, number=None):
        super().__init__()
        self.step, self.number = step, number

    def on_train_batch_end(self, batch, logs=None):
        assert logs["loss"] > 0, "a step that a resumed epoch had done already reached a callback"
        if self.model.optimizer.iterations.numpy() == self.step:
            os.kill(os.getpid(), self.number)

    def on_epoch_end(self, epoch, logs=None):
        logs["score"] = -abs(epoch - 1)


def resume(data, folder, *signal_at, **options):
    return train(
        "voc",
        data,
        snapshot_path=folder,
        resume=True,
        monitor="score",
        callbacks=[Score(*signal_at)],
        **TINY | OPTIONS | options,
    )


def end_of(folder):
    state = read_tree(max((folder / "state").glob("*.npz")))
    with (folder / "history.csv").open() as file:
        history = untimed(csv.DictReader(file))
    parts = {name: state[name] for name in ("weights", "averaged", "optimizer", "early_stopping")}
    return parts | {"history": history, "snapshots": sorted(path.name for path in folder.glob("*.keras"))}


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    run = resume(shapes, tmp_path_factory.mktemp("unbroken"), workers=0)
    assert (run.best_epoch, run.epochs_run, run.stopped_early) == (2, 4, True)
    return run


@pytest.fixture
def copied(unbroken, tmp_path):
    return shutil.copytree(unbroken.folder, tmp_path / "run")


@pytest.mark.slow
def test_after_a_crash_between_the_snapshot_and_the_state_the_outcome_is_that_snapshots(shapes):
    class Scores(keras.callbacks.Callback):
        values = iter([0.1, 0.9, 0.2])  # the second epoch turns out worse when it is repeated

        def on_epoch_end(self, epoch, logs=None):
            logs["mAP"] = next(self.values)

    options = TINY | {"epochs": 2, "steps_per_epoch": 1, "snapshot_path": "run", "resume": True}
    train("voc", shapes, callbacks=[Scores()], **options)
    Path("run/state/00000002.npz").unlink()
    run = train("voc", shapes, callbacks=[Scores()], **options)
    assert (run.best_epoch, run.mAP, read_card(run.best_snapshot).mean_ap) == (2, 0.9, 0.9)
    assert run.history[1]["mAP"] == 0.2


def test_killed_and_interrupted_runs_end_as_an_unbroken_one(unbroken, shapes, tmp_path):
    folder = tmp_path / "run"
    options = OPTIONS | {"snapshot_path": folder, "resume": True, "checkpoint_steps": 2, "workers": 3}
    assert finish(start_run(shapes, options, DIE_SAVING="02.keras")).status == -signal.SIGKILL
    with pytest.raises(KeyboardInterrupt):
        resume(shapes, folder, 7, signal.SIGINT, workers=1)
    assert read_tree(max((folder / "state").glob("*.npz")))["position"]["step"] == 8
    with pytest.raises(Terminated):
        resume(shapes, folder, 9, signal.SIGTERM)  # this one falls in the evaluation
    assert untimed(resume(shapes, folder).history) == untimed(unbroken.history)
    np.testing.assert_equal(end_of(folder), end_of(unbroken.folder))
    assert not list(folder.rglob(".draft-*"))


def test_a_lost_record_of_the_best_epoch_is_made_again(unbroken, copied, shapes):
    (copied / "best.json").unlink()
    assert resume(shapes, copied).best_snapshot == copied / unbroken.best_snapshot.name
    assert (copied / "best.json").read_text() == (unbroken.folder / "best.json").read_text()


def test_a_damaged_state_falls_back_to_the_one_before(unbroken, copied, shapes, capsys):
    newest = max((copied / "state").glob("*.npz"))
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 0xFF
    write(newest, bytes(content))
    resume(shapes, copied)
    assert "is damaged. Falling back" in capsys.readouterr().err
    np.testing.assert_equal(end_of(copied), end_of(unbroken.folder))


@pytest.mark.slow
def test_an_ended_run_goes_on_only_with_higher_limits_and_a_full_disk_loses_nothing(copied, shapes, monkeypatch):
    assert resume(shapes, copied).epochs_run == 4
    before = end_of(copied)

    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        with pytest.raises(InputError, match="No space left"):
            resume(shapes, copied, patience=3)
    np.testing.assert_equal(end_of(copied), before)
    assert resume(shapes, copied, patience=3).epochs_run == 5


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"fpn": "pan"}, "--fpn was simple"),
        ({"preset": "fast"}, "--preset"),
        ({"image_size": 96}, "--image-size"),
        ({"classes": ["ring"]}, "classes were"),
    ],
)
def test_a_changed_option_is_refused_by_name(copied, shapes, change, named):
    with pytest.raises(InputError, match=f"{named}.*--weights"):
        resume(shapes, copied, **change)


def test_a_dataset_may_move_but_not_change(copied, shapes, tmp_path):
    moved = shutil.copytree(shapes, tmp_path / "moved")
    assert resume(moved, copied).epochs_run == 4
    write(moved / "ImageSets/Main/train.txt", "train_000\ntrain_001\n")
    with pytest.raises(InputError, match="dataset"):
        resume(moved, copied)


def test_a_folder_holds_one_run(copied, shapes):
    assert "holds another run" in cli("train", "voc", shapes, "--snapshot-path", copied).err
    with RunFolder({"snapshot_path": copied}, is_chief=True):
        assert "Another run is using" in cli("train", "voc", shapes, "--snapshot-path", copied, "--resume").err


def test_resume_finds_the_newest_run_on_the_same_data(unbroken, shapes, tmp_path):
    shutil.copytree(unbroken.folder, tmp_path / "snapshots/mine")
    write(tmp_path / "snapshots/newer/config.yaml", "format: voc\ndata: /another")
    assert cli("train", "voc", shapes, "--resume", "--json").json["run"] == "snapshots/mine"
