import errno
import json
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from boxwright import train
from detection.utils.storage import atomic, write_text
from helpers import TINY, cli, write, write_image


def test_a_failed_write_is_named_and_the_results_so_far_are_kept(overfitted, tmp_path, monkeypatch):
    for stem in "abc":
        write_image(tmp_path / f"in/{stem}.jpg")
    write_bytes = Path.write_bytes

    def full_at_c(path, content):
        write_bytes(path, content[:9] if path.stem == "c" else content)
        if path.stem == "c":
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Path, "write_bytes", full_at_c)
    said = cli("predict", overfitted.folder, "in", "--output", "out", "--save-as", "coco")
    assert (said.status, "Cannot write out/c.jpg: No space left" in said.err) == (2, True)
    assert len(json.loads(Path("out/predictions.json").read_text())["images"]) == 3
    assert cli("check", "coco", "out/labels", "--json").json["images"] == 2
    assert not Path("out/c.jpg").exists()


@pytest.mark.parametrize(
    ("foreign", "words", "status"),
    [
        ("out/predictions.json", "predict RUN DATA/JPEGImages/val_000.jpg --output out", 0),
        ("looks/train_train_000.jpg", "check voc DATA --preview looks", 0),
        ("index.html", "evaluate RUN voc DATA --report index.html", 2),
        ("found.json", "evaluate RUN voc DATA --save-detections found.json", 2),
        ("other.onnx", "export RUN --output other.onnx", 2),
        ("m.keras.json", "export RUN --output m.keras", 2),
    ],
)
def test_no_foreign_file_is_replaced(foreign, words, status, overfitted, shapes, tmp_path):
    path = write(tmp_path / foreign, '[{"mine": true}]')
    assert cli(*words.replace("RUN", str(overfitted.folder)).replace("DATA", str(shapes)).split()).status == status
    assert path.read_text() == '[{"mine": true}]'


def test_our_own_files_are_replaced(overfitted, shapes):
    for _ in range(2):
        assert cli("evaluate", overfitted.folder, "voc", shapes, "--report", "--save-detections", "a.json").status == 0
        assert cli("check", "voc", shapes, "--preview", "looks").status == 0
    assert len(list(Path("looks").iterdir())) == 13


def test_the_next_write_clears_a_dead_draft_but_no_live_one(tmp_path):
    dead = write(tmp_path / ".draft-dead/model.onnx", "half").parent
    with atomic(tmp_path / "slow.txt") as live:
        live.write_text("whole")
        write_text(tmp_path / "quick.txt", "")
        assert (dead.exists(), live.exists()) == (False, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick.txt", "slow.txt"]


@pytest.mark.slow
def test_a_resumed_run_finds_its_best_snapshot_without_best_json(shapes):
    falling = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=-epoch))
    options = TINY | {"steps_per_epoch": 1, "monitor": "score", "callbacks": [falling], "resume": True}
    best = train("voc", shapes, epochs=1, **options).best_snapshot
    write(best.with_name("best.json"), "{")
    assert train("voc", shapes, epochs=2, **options).best_snapshot == best
    assert json.loads(best.with_name("best.json").read_text())["files"] == [best.name]


@pytest.mark.parametrize(("redirection", "named"), [(">/dev/full", "No space left"), (">&-", "output is closed")])
def test_a_full_or_closed_standard_output_gets_a_message(redirection, named, shapes):
    program = "import sys; from detection.cli import main; sys.exit(main())"
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-c", program, "check", "voc", shapes]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode > 0, named in done.stderr, "Traceback" in done.stderr) == (True, True, False)
