"""The usual names of splits, as they appear in the names of files and folders."""

import re
from collections.abc import Collection, Sequence

_USUAL = {
    **dict.fromkeys(["train", "training", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "minival"], "val"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
    "trainval": "trainval",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def usual_split_name(name: str, *, whole: bool = False) -> str | None:
    """Return the split that a name such as `instances_val2017` or `obj_train_data` stands for.

    With `whole`, the name must say nothing else, a number aside.
    """
    words = [word.lower() for word in _WORD.findall(name)]
    found = {_USUAL[word] for word in words if word in _USUAL}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 and not (whole and len(words) > 1) else None


def split_of_path(levels: Sequence[tuple[str, Collection[str]]]) -> str | None:
    """Return the split that a path's folders name. Each level is a folder's name, and those of its siblings too.

    A folder that stands beside another split's is believed first, so a class called Train inside val/ is no split.
    """

    def rank(depth: int) -> tuple[bool, bool, bool, int]:
        name, siblings = levels[depth]
        plain, loose = (
            len({usual_split_name(each, whole=whole) for each in siblings} - {None}) > 1 for whole in (True, False)
        )
        is_plain = usual_split_name(name, whole=True) is not None
        return plain and is_plain, loose, is_plain, -depth if is_plain and not loose else depth

    telling = [depth for depth, (name, _) in enumerate(levels) if usual_split_name(name)]
    return usual_split_name(levels[max(telling, key=rank)][0]) if telling else None
