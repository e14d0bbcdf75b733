"""What the benchmarks share."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("BOXWRIGHT_TEST_DATA", ROOT.parent / "shared" / "data"))


def command(*words: object) -> list[str]:
    return [sys.executable, "-c", "import sys; from detection.cli import main; sys.exit(main())", *map(str, words)]


def boxwright(*words: object) -> dict:
    """The command's JSON, its wall time as `seconds`, and on Linux its peak memory as `megabytes`."""
    began, process = time.monotonic(), subprocess.Popen(command(*words, "--json"), stdout=subprocess.PIPE)
    with process.stdout as output:
        reply, (_, status, usage) = output.read(), os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return json.loads(reply) | {"seconds": time.monotonic() - began, "megabytes": round(usage.ru_maxrss * 1024 / 1e6)}


def read_history(folder: Path) -> list[dict[str, float]]:
    with (folder / "history.csv").open() as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


def resident_megabytes() -> float:
    """Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
