"""Proves Boxwright on a GPU, with no network: python benchmarks/gpu.py

It reads `bccd/` and `dinov2_small.safetensors` from the folder gpu_files/ beside it, which `--fetch` fills on a
machine that has the data and a network. Without a GPU it runs shortened. KERAS_BACKEND applies.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import DATA, boxwright, command, read_history, resident_megabytes, row

from backbones.hub import download
from detection.backend.hardware import gpu_defaults, nvidia_gpus
from detection.backend.startup import backend_name

FILES = Path(__file__).with_name("gpu_files")
_WEIGHTS = FILES / "dinov2_small.safetensors"
_GPUS = nvidia_gpus()


def fetch() -> None:
    shutil.copytree(DATA / "bccd", FILES / "bccd", dirs_exist_ok=True)
    shutil.copyfile(download("facebook/dinov2-small"), _WEIGHTS)


def peak_gpu_megabytes() -> float | None:
    import keras

    if not _GPUS:
        return None
    if keras.backend.backend() == "torch":
        return sys.modules["torch"].cuda.max_memory_allocated() / 1e6
    if keras.backend.backend() == "jax":
        return sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"] / 1e6
    return sys.modules["tensorflow"].config.experimental.get_memory_info("GPU:0")["peak"] / 1e6


def measure_steps(preset: str, precision: str, folder: Path) -> None:
    """Train one short epoch on pixels, and print its figures as JSON. It needs a process of its own."""
    from detection.backend.startup import start_backend

    start_backend(enable_onednn=True)
    from boxwright import train
    from detection.training.loop.watchers import Watchers

    figures = {}

    def note(watchers: Watchers, row: dict, stats: Any, *, is_best: bool) -> None:
        figures.update(batch=watchers._config.batch_size, waiting=stats.wait_seconds / stats.step_seconds)
        figures.update(host=resident_megabytes() if sys.platform == "linux" else None)

    Watchers.after_epoch = note
    weights = {} if preset == "fast" else {"weights": _WEIGHTS}
    steps = 60 if _GPUS else {"fast": 40, "balanced": 7, "accurate": 3}[preset]
    options = {"epochs": 1, "steps_per_epoch": steps, "views": 0, "evaluation": False, "snapshots": False}
    quiet = {"verbose": 0, "pictures_every": 0, "snapshot_path": folder}
    run = train("voc", FILES / "bccd", preset=preset, precision=precision, **weights, **options, **quiet)
    speed = run.history[0]["images_per_second"]
    print(json.dumps(figures | {"speed": speed, "gpu": peak_gpu_megabytes()}))


def step_table(scratch: Path) -> None:
    row("preset", "precision", "batch", "images/s", "waiting for data", "peak GPU MB", "host MB")
    precision = gpu_defaults(_GPUS, 1)["precision"] if _GPUS else "float32"
    for preset in ("fast", "balanced", "accurate"):
        words = [sys.executable, __file__, "--measure", preset, precision, scratch / preset]
        got = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
        memory = [got[name] and round(got[name]) for name in ("gpu", "host")]
        row(preset, precision, got["batch"], f"{got['speed']:.1f}", f"{got['waiting']:.0%}", *memory)


def kill_and_resume(folder: Path) -> None:
    epochs = 40 if _GPUS else 6
    words = ["train", "voc", FILES / "bccd", "--preset", "fast", "--epochs", epochs, "--snapshot-path", folder]
    process = subprocess.Popen(command(*words, "--verbose", 0))
    while process.poll() is None and not ((folder / "history.csv").exists() and len(read_history(folder)) >= 2):
        time.sleep(0.05)
    process.kill()
    killed_after = len(read_history(folder))
    resumed = boxwright(*words, "--verbose", 0, "--resume")
    numbers = [round(each["epoch"]) for each in read_history(folder)]
    if process.wait() == 0 or numbers != list(range(1, resumed["epochs_run"] + 1)) or numbers[-1] <= killed_after:
        sys.exit(f"The run was not killed, or did not resume: its epochs are {numbers}.")
    test = boxwright("evaluate", folder, "voc", FILES / "bccd", "--split", "test", "--protocol", "coco")
    print(f"Killed after epoch {killed_after}, and resumed to epoch {numbers[-1]}.")
    print(f"fast on BCCD's test images: AP {test['mAP']:.3f}, AP50 {test['AP50']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fetch", action="store_true", help="fill gpu_files/, and stop")
    parser.add_argument("--steps-only", action="store_true", help="only the table of steps")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    given, began = parser.parse_args(), time.monotonic()
    if given.fetch:
        fetch()
    elif given.measure:
        measure_steps(*given.measure[:2], Path(given.measure[2]))
    elif not FILES.exists():
        sys.exit(f"{FILES} is missing. Make it with --fetch, and copy it here.")
    else:
        os.environ["HF_HUB_OFFLINE"] = "1"
        print(f"{_GPUS[0].name if _GPUS else 'No GPU: a shortened run on the CPU'}, with {backend_name()}")
        with tempfile.TemporaryDirectory() as temporary:
            step_table(Path(temporary))
            if not given.steps_only:
                kill_and_resume(Path(temporary, "killed"))
        print(f"It took {time.monotonic() - began:.0f} s.")
