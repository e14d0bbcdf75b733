"""The usual names of splits, as they appear in the names of files and folders."""

import re

_USUAL = {
    **dict.fromkeys(["train", "training", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "minival"], "val"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
    "trainval": "trainval",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def usual_split_name(name: str, *, whole: bool = False) -> str | None:
    """The split that a name such as `instances_val2017` or `obj_train_data` stands for.

    With `whole`, the name must say nothing else, a year aside.
    """
    words = [word.lower() for word in _WORD.findall(name)]
    found = {_USUAL[word] for word in words if word in _USUAL}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 and not (whole and len(words) > 1) else None


def split_of_folder(relative_folder: str) -> str | None:
    """The split that the innermost telling folder of a path names."""
    return next(filter(None, map(usual_split_name, reversed(relative_folder.split("/")))), None)
