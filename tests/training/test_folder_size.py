import keras
import numpy as np
import pytest

from boxwright import load, train
from detection.snapshots.files import load_network
from detection.training.storage.state import compact_run
from detection.utils.storage import read_tree
from helpers import TINY, untimed


@pytest.mark.slow
def test_a_finished_run_keeps_five_copies_of_its_weights_and_can_go_on(shapes):
    options = TINY | {"width": 192, "steps_per_epoch": 2, "snapshot_path": "run", "resume": True}
    run = train("voc", shapes, epochs=2, **options)
    network, _ = load_network(run.best_snapshot)
    compact_run(run.folder, 4 * network.count_params(), negligible_bytes=0)
    # The best with its two moments, the last, and one to go on from. The rest is graphs and the report.
    assert sum(path.stat().st_size for path in run.folder.rglob("*")) < 5.5 * 4 * network.count_params()
    assert keras.saving.load_model(run.best_snapshot).optimizer.iterations.numpy() == 2 * run.best_epoch
    assert load("run").evaluate("voc", shapes)["mAP"] == run.mAP
    longer = train("voc", shapes, epochs=3, **options)
    assert untimed(longer.history[:2]) == untimed(run.history)
    assert longer.history[2]["loss"] < 1.1 * run.history[1]["loss"]


def test_frozen_weights_are_in_no_epochs_state(shapes):
    run = train("voc", shapes, **TINY | {"freeze_backbone": True, "epochs": 2, "steps_per_epoch": 1})
    state, frozen = (read_tree(run.folder / "state" / name) for name in ("00000002.npz", "frozen/weights.npz"))
    weights = load_network(run.last_snapshot)[0].get_weights()
    assert [place for place, value in enumerate(state["weights"]) if value is None] == state["frozen"] != []
    np.testing.assert_equal(frozen["weights"], [weights[place] for place in state["frozen"]])
