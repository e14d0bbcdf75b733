import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from detection.labelling import project
from detection.labelling.photos import find_photos
from helpers import noise, write_image


class ScriptedProposals:
    """Stands in for the worker: `found` is proposed for every photo."""

    found = None

    def __init__(self, folder, model, wanted):
        self.taught = {}

    def of(self, file):
        return self.found, 0.5

    def teach(self, file, truth):
        self.taught[file] = truth

    def judge(self, file, truth):
        pass

    def status(self):
        return {"state": "resting", "failure": "", "photos": 0, "secondsAgo": None}

    def close(self):
        pass


@pytest.fixture
def photos(tmp_path):
    return [write_image(tmp_path / "photos" / f"{number}.jpg", noise(number, (400, 300))) for number in range(4)]


@pytest.fixture
def open_project(monkeypatch):
    """Return a function that opens photos/ as `label` does, but with `ScriptedProposals`."""
    monkeypatch.setattr(project, "Proposals", ScriptedProposals)
    with ExitStack() as held:

        def start(classes=("cat", "dog"), sources=("photos",)):
            (folder := Path("labels").resolve()).mkdir(exist_ok=True)
            return held.enter_context(closing(project.Project(folder, find_photos(sources, folder), classes, None)))

        yield start


@pytest.fixture(scope="session")
def browser():
    if not (driver := shutil.which("chromedriver")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1366,768"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium
