import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from detection.labelling import project
from detection.labelling.sources import prepare_folder
from helpers import noise, write_image


class ScriptedProposals:
    """Stands in for the worker: `found` is proposed for every photo."""

    found = None

    def __init__(self, folder, model, wanted, review):
        self.taught = {}

    def of(self, file):
        return self.found, 0.5

    def teach(self, file, truth):
        self.taught[file] = truth

    def judge(self, file, truth):
        pass

    def status(self):
        return {"state": "resting", "failure": "", "photos": 0, "secondsAgo": None, "isGiven": False, "proposes": True}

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
            paths = prepare_folder(sources, folder := Path("labels").resolve())
            folder.mkdir(exist_ok=True)
            opened = held.enter_context(closing(project.Project(folder, paths, classes, None)))
            opened.wait_for_copy()
            return opened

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


@pytest.fixture
def open_page(browser, open_project):
    from labelling.page import Page

    pages = []

    def start(found=None, **options):
        project = open_project(**options)
        project._proposals.found = found
        pages.append(Page(browser, project))
        return pages[-1]

    yield start
    faults = [entry["message"] for entry in browser.get_log("browser") if entry["source"] != "network"]
    browser.get("about:blank")
    for page in pages:
        page.server.shutdown()
    assert faults == []
