"""From FORMAT and DATA to checked splits that are ready to use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detection import console
from detection.card import Card
from detection.config import DEFAULT_VAL_FRACTION, Config
from detection.data.checks import check
from detection.data.classes import choose_classes, put_first
from detection.data.dataset import Dataset, Record, box_count, unique
from detection.data.discovery import every_record, read_dataset
from detection.data.holdout import find_again, hold_out
from detection.data.problems import Problem, summarize
from detection.errors import InputError
from detection.options import make_config

_ERROR_EXAMPLES = 20
_WARNING_EXAMPLES = 3


def load_dataset(
    format: str,
    data: str | Path,
    *,
    images: str | Path | None = None,
    classes: Sequence[str] | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    val_data: str | Path | None = None,
    val_fraction: float = DEFAULT_VAL_FRACTION,
    group_by: str | None = None,
    skip_bad_files: bool = False,
) -> Dataset:
    """Read and check a dataset as `train` does. The result has the splits "train" and "val", held out if need be."""
    config = make_config(
        {"format": format, "data": data, "images": images, "classes": classes, "val_data": val_data}
        | {"train_split": train_split, "val_split": val_split, "val_fraction": val_fraction}
        | {"group_by": group_by, "skip_bad_files": skip_bad_files}
    )
    return load_for_training(config, str(data))


def load_for_training(config: Config, data: str | Path, parent: Card | None = None) -> Dataset:
    """With a `parent`, its classes keep their order, and its held-out images stay held out."""
    dataset = read_dataset(config.format, data, images=config.images)
    train_name = config.train_split or _training_split(dataset)
    training, validation = dataset.split(train_name), _validation_records(dataset, config, train_name)
    dataset.splits |= {"train": training} | ({} if validation is None else {"val": validation})
    if config.classes:
        choose_classes(dataset, config.classes)
    if parent:
        put_first(dataset, [name for name in parent.class_names if name in dataset.class_names])

    used = {"train": training} | ({} if validation is None else {"val": validation})
    problems = check(dataset, used, group_by=config.group_by, also=[train_name, config.val_split or "train"])
    problems = _without_stale_lists(problems, train_name)
    dataset.splits = without_bad_files(dataset, used, problems, skip=config.skip_bad_files)
    dataset.problems = problems
    dataset.records = unique(record for members in dataset.splits.values() for record in members)
    if validation is None:
        _hold_out_validation(dataset, config, parent)
    elif parent and (held := set(find_again(dataset.splits["train"], parent.held_out))):
        dataset.splits["train"] = [record for record in dataset.splits["train"] if record not in held]
        console.say(f"Not training on {console.count(len(held), 'image')} that the earlier model held out.")
    if not any((~record.targets.ignored).any() for record in dataset.splits["train"]):
        raise InputError(f"The training images of {data} have no boxes. Label some, or check --train-split.")
    return dataset


def load_whole(options: Mapping[str, Any]) -> Dataset:
    """Every image, checked. Errors are not raised, but left in `problems`."""
    config = make_config(options)
    dataset = read_dataset(config.format, config.data or "", images=config.images)
    if config.train_split or config.val_split or config.val_data:
        train_name = config.train_split or _training_split(dataset)
        training, validation = dataset.split(train_name), _validation_records(dataset, config, train_name)
        others = {} if train_name == "all" else dataset.splits
        dataset.splits = others | {"train": training} | ({} if validation is None else {"val": validation})
        dataset.records = unique([*dataset.records, *(validation or ())])
        dataset.problems = _without_stale_lists(dataset.problems, train_name)
    if config.classes:
        choose_classes(dataset, config.classes)
    dataset.problems = check(dataset, dataset.splits | {"all": dataset.records}, group_by=config.group_by)
    return dataset


def _without_stale_lists(problems: list[Problem], train_name: str) -> list[Problem]:
    return [each for each in problems if train_name != "all" or each.kind != "labelled images in no split"]


def refuse_inside(output: Path, data: str | Path, option: str) -> None:
    """New images or labels there would be read as part of the dataset."""
    if output.resolve().is_relative_to(Path(data).expanduser().resolve()):
        raise InputError(f"{option} {output} lies inside the dataset, which is never written to. Choose another place.")


def without_bad_files(
    dataset: Dataset, splits: dict[str, list[Record]], problems: Sequence[Problem], *, skip: bool
) -> dict[str, list[Record]]:
    """Show the problems, and refuse errors, unless `skip` allows leaving out the images that they concern."""
    errors = [problem for problem in problems if problem.severity == "error"]
    if remarks := summarize((problem for problem in problems if problem.severity != "error"), _WARNING_EXAMPLES):
        console.say(remarks)
    skippable = all(problem.image for problem in errors)
    if errors and not (skip and skippable):
        remedy = "Mend these files" + (", or go on without them: --skip-bad-files." if skippable else ".")
        heading = f"{dataset.root} has {console.count(len(errors), 'error')}."
        raise InputError(f"{heading}\n{summarize(errors, _ERROR_EXAMPLES)}\n{remedy}")
    bad = {problem.image for problem in errors}
    dataset.skipped = sorted(filter(None, bad))
    if bad:
        console.warn(f"Skipping {console.count(len(bad), 'image')} with errors: {console.some(dataset.skipped)}")
    return {name: [record for record in members if record.name not in bad] for name, members in splits.items()}


def describe(dataset: Dataset) -> str:
    sizes = [
        f"{name} {console.count(len(members), 'image')}, {console.count(box_count(members), 'box')}"
        for name, members in dataset.splits.items()
    ]
    classes = f"{console.count(len(dataset.class_names), 'class')}: {console.some(dataset.class_names, 12)}"
    return f"Found {dataset.format} data in {dataset.root}: {'; '.join(sizes)}\n{classes}"


def _training_split(dataset: Dataset) -> str:
    if "train" in dataset.splits:
        return "train"
    others = [name for name in dataset.splits if name not in ("val", "test")]
    if len(dataset.splits) == 1 or (others and len(others) == len(dataset.splits)):
        return "all"
    if len(others) == 1:
        return others[0]
    raise InputError(f"{dataset.root} has no train split, only {', '.join(dataset.splits)}. Pick one: --train-split.")


def _validation_records(dataset: Dataset, config: Config, train_name: str) -> list[Record] | None:
    """None where the dataset has no validation images apart from those that it trains on."""
    if config.val_data:
        return _adopt_validation_data(dataset, config, config.val_data)
    if config.val_split:
        return dataset.split(config.val_split)
    if "val" not in dataset.splits or train_name == "all":
        return None
    chosen = {record.name for record in dataset.split(train_name)} if config.train_split else set()
    return None if chosen and chosen >= {record.name for record in dataset.splits["val"]} else dataset.splits["val"]


def _adopt_validation_data(dataset: Dataset, config: Config, val_data: str) -> list[Record]:
    other = read_dataset(config.format, val_data, images=config.images)
    put_first(other, dataset.class_names)
    dataset.class_names = other.class_names
    dataset.category_ids |= other.category_ids
    records = other.split(config.val_split or ("val" if "val" in other.splits else "all"))
    # Full paths keep its images apart from namesakes among the training images.
    for record in every_record(other):
        record.name = (other.root / record.name).as_posix()
    dataset.problems += [
        each._replace(file=str(other.root / each.file), image=each.image and (other.root / each.image).as_posix())
        for each in other.problems
    ]
    return records


def _hold_out_validation(dataset: Dataset, config: Config, parent: Card | None) -> None:
    held, trained = (parent.held_out, parent.trained_on) if parent else ((), ())
    training, validation = hold_out(dataset.splits["train"], config.val_fraction, held=held, trained=trained)
    dataset.splits, dataset.held_out = {"train": training, "val": validation}, bool(validation)
    if validation:
        console.say(
            f"There is no validation split, so {len(validation):,} of {len(dataset.records):,} images are held out "
            f"(--val-fraction {config.val_fraction:g}). The snapshot remembers which."
        )
