"""runtime/pyproject.toml. `make test-runtime` installs it in a clean environment, and predicts there."""

import tomllib

from helpers import ROOT


def test_it_asks_for_nothing_that_the_full_install_does_not():
    full, light = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "runtime"))

    def requirements(project):
        lists = [project["dependencies"], *project["optional-dependencies"].values()]
        return {each for part in lists for each in part if not each.startswith("boxwright")}

    assert requirements(light) <= requirements(full)
    assert (light["version"], light["scripts"]) == (full["version"], full["scripts"])
    assert not any(each.startswith(("keras", "tensorflow")) for each in light["dependencies"])
