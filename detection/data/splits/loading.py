"""From FORMAT and DATA, or a dataset that was given in Python, to checked splits that are ready to use."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from detection.config.card import Card
from detection.config.options import ROWS_FORMAT, DataOptions
from detection.data.checks.inspection import facts_of
from detection.data.checks.run import check
from detection.data.dataset import Dataset, Record, box_count, unique
from detection.data.formats.discovery import read_dataset
from detection.data.formats.sample import sample_dataset
from detection.data.likeness import copies_among, name_scenes
from detection.data.problems import Problem, summarize
from detection.data.splits.additions import add_dataset, mark_listed_classes
from detection.data.splits.classes import choose_classes, parse_classes, put_first
from detection.data.splits.names import usual_split_name
from detection.data.splits.splitter import draw_hold_out, split, split_again
from detection.utils import console
from detection.utils.errors import InputError

_ERROR_EXAMPLES = 20
_WARNING_EXAMPLES = 3


def load_for_training(
    options: DataOptions,
    rows: Dataset | None = None,
    parent: Card | None = None,
    *,
    is_own: bool = False,
    other_splits: bool = False,
) -> Dataset:
    """Return the checked splits "train" and "val", the second held out if need be.

    Args:
        options: Those that name the data and choose its splits and classes. Without DATA, it is the built-in sample.
        rows: What `read_rows` gave, in place of FORMAT and DATA.
        parent: An earlier model, whose classes keep their order and whose held-out images stay held out.
        is_own: Whether this is the dataset of `parent` itself, which then has the splits that it had.
        other_splits: Also keep the others, such as "test". An error in one shows only when it is asked for.
    """
    data = None if rows else options.data or sample_dataset(options.format)
    # A stored run keeps its images, also those that would now be taken for unlabelled.
    as_stored = bool(is_own and parent and parent.left_out is None)
    dataset = (
        rows.copy() if rows else read_dataset(options.format, data, images=options.images, bare_is_background=as_stored)
    )
    train_name, used = _choose_splits(dataset, options)
    others = {
        name: members for name, members in dataset.splits.items() if other_splits and name not in ("train", "val")
    }
    reserved = [] if "test" in train_name.split("+") or train_name == "all" else dataset.splits.get("test", [])
    dataset.splits |= used
    added = read_other_datasets(options)
    if added and not options.unlisted_as_background:
        mark_listed_classes(dataset)
    if options.classes:
        parse_classes(options.classes, [name for each in (dataset, *added) for name in each.class_names])
        choose_classes(dataset, options.classes, must_exist=not added)

    problems = check(dataset, used, group_by=options.group_by, also=[train_name, options.val_split or "train"])
    problems = _without_stale_lists(problems, train_name)
    others = {name: _checked_apart(dataset, name, members, problems, options) for name, members in others.items()}
    dataset.splits = without_bad_files(dataset, used, problems, skip=options.skip_bad_files)
    dataset.problems = problems
    dataset.reserved = reserved
    add_and_split(dataset, added, options, parent, is_own=is_own)
    dataset.splits |= others
    if not any((~record.targets.ignored).any() for record in dataset.splits["train"]):
        raise InputError(f"The training images of {dataset} have no boxes. Label some, or check --train-split.")
    dataset.records = unique(record for members in dataset.splits.values() for record in members)
    return dataset


def load_run_dataset(card: Card, data: str | Path | None = None) -> Dataset:
    """Return the labelled images that a model was trained with, quietly. `data` is where they are now."""
    options = replace(card.config, data=str(data), images=None, also=None) if data else card.config
    if options.has_no_labels or not options.format:
        raise InputError("The model has no labelled dataset of its own.")
    with console.muted():
        return load_for_training(options, parent=card, is_own=True)


def read_other_datasets(options: DataOptions) -> list[Dataset]:
    return [read_dataset(format, data) for format, data in options.also or ()]


def add_and_split(
    dataset: Dataset, others: Sequence[Dataset], options: DataOptions, parent: Card | None, *, is_own: bool
) -> None:
    """Add the training images of each dataset of --also, and then split the whole."""
    merged = [choice.partition("=")[0] for choice in options.classes or () if "+" in choice]
    is_held_out = draw_hold_out(dataset, options) if others and not parent else None
    for other in others:
        if not options.unlisted_as_background:
            mark_listed_classes(other)
        if options.classes:
            choose_classes(other, options.classes, must_exist=False)
        splits = {"train": other.split(name := _training_split(other))}
        records = without_bad_files(other, splits, check(other, splits, also=[name]), skip=options.skip_bad_files)[
            "train"
        ]
        if is_own and parent and parent.left_out is None:  # it did not record which of them it left out
            held = {key.digest for key in parent.held_out}.difference(each.digest for each in dataset.splits["train"])
            used = held.union(parent.trained_on)
            records = [record for record in records if record.digest in used]
        add_dataset(dataset, other, records, merged)
        dataset.skipped += [f"{other.root}/{file}" for file in other.skipped]
    records = [record for members in dataset.splits.values() for record in members]
    if others:
        name_scenes(facts_of(records), options.group_by)
    if parent:
        put_first(dataset, [name for name in parent.class_names if name in dataset.class_names])
    if is_own and parent and not {record.digest for record in records}.isdisjoint(parent.trained_on):
        split_again(dataset, parent)
    else:
        split(dataset, options, parent, learnt_by(parent, records, dataset) if parent else (), is_held_out)


def learnt_by(card: Card, records: Sequence[Record], dataset: Dataset) -> set[Record]:
    """Return those of a dataset's records that a model or its parents trained on, also as another copy."""
    trained = set(card.trained_on)
    learnt = {record for record in records if record.digest in trained}
    if trained and dataset.root and card.config.data and not is_own_data(card, dataset.root):
        with suppress(InputError):  # without its dataset, only identical files can be told
            originals = [each for each in load_run_dataset(card).records if each.digest in trained]
            learnt |= copies_among([record for record in records if record not in learnt], originals)
    return learnt


def is_own_data(card: Card, data: str | Path) -> bool:
    return bool(card.config.data) and Path(card.config.data or "").resolve() == Path(data).expanduser().resolve()


def _checked_apart(
    dataset: Dataset, name: str, members: list[Record], known: list[Problem], options: DataOptions
) -> list[Record]:
    """Check a split that training does not use. Its errors are kept in `dataset.refusals`."""
    names = {record.name for record in members}
    problems = check(dataset, {name: [record for record in members if not record.digest]})
    problems += [each for each in known if each.image in names]
    try:
        with console.muted():
            return without_bad_files(dataset, {name: members}, problems, skip=options.skip_bad_files)[name]
    except InputError as error:
        dataset.refusals[name] = str(error)
        return []


def load_whole(options: DataOptions, rows: Dataset | None = None) -> Dataset:
    """Return every image, checked. Errors are not raised, but left in `problems`."""
    dataset = rows.copy() if rows else read_dataset(options.format, options.data, images=options.images)
    if options.train_split or options.val_split or options.val_data:
        train_name, used = _choose_splits(dataset, options)
        dataset.splits = ({} if train_name == "all" else dataset.splits) | used
        dataset.records = unique([*dataset.records, *used.get("val", ())])
        dataset.problems = _without_stale_lists(dataset.problems, train_name)
    if options.classes:
        choose_classes(dataset, options.classes)
    dataset.problems = check(dataset, dataset.splits | {"all": dataset.records}, group_by=options.group_by)
    return dataset


def _choose_splits(dataset: Dataset, options: DataOptions) -> tuple[str, dict[str, list[Record]]]:
    """Return the training split's own name, and the records of "train" and, where there are some, of "val"."""
    train_name = options.train_split or _training_split(dataset)
    training, validation = dataset.split(train_name), _validation_records(dataset, options, train_name)
    return train_name, {"train": training} | ({} if validation is None else {"val": validation})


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
        heading = f"{dataset} has {console.count(len(errors), 'error')}."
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
    place = f" data in {dataset.root}" if dataset.root else ""
    kind = dataset.format.name if dataset.root or dataset.format.name == ROWS_FORMAT else "images"
    lines = [f"Found {kind}{place}: {'; '.join(sizes)}", classes]
    if unchecked := sum(record.model_labelled for record in dataset.records):
        lines.append(f"Only model-labelled, and not yet checked: {console.count(unchecked, 'image')}")
    if empty := sum(not len(record.truth) for record in dataset.splits.get("train", ())):
        lines.append(f"Without a box, and so learnt as background: {console.count(empty, 'image')}")
    return "\n".join(lines)


def _training_split(dataset: Dataset) -> str:
    if "train" in dataset.splits:
        return "train"
    others = [name for name in dataset.splits if name not in ("val", "test")]
    has_folds = sum(usual_split_name(name) == "train" for name in others) > 1
    if len(dataset.splits) == 1 or (others and len(others) == len(dataset.splits) and not has_folds):
        return "all"
    if len(others) == 1:
        return others[0]
    raise InputError(f"{dataset} has no train split, only {', '.join(dataset.splits)}. Pick one: --train-split.")


def _validation_records(dataset: Dataset, options: DataOptions, train_name: str) -> list[Record] | None:
    """None where the dataset has no validation images apart from those that it trains on."""
    if options.val_data:
        return _adopt_validation_data(dataset, options, options.val_data)
    if options.val_split:
        return dataset.split(options.val_split)
    if "val" not in dataset.splits or train_name == "all":
        return None
    chosen = {record.name for record in dataset.split(train_name)} if options.train_split else set()
    return None if chosen and chosen >= {record.name for record in dataset.splits["val"]} else dataset.splits["val"]


def _adopt_validation_data(dataset: Dataset, options: DataOptions, val_data: str) -> list[Record]:
    other = read_dataset(options.format, val_data, images=options.images)
    root = other.root or Path()
    put_first(other, dataset.class_names)
    dataset.class_names = other.class_names
    dataset.category_ids |= other.category_ids
    records = other.split(options.val_split or ("val" if "val" in other.splits else "all"))
    # Full paths keep its images apart from namesakes among the training images.
    for record in other.every_record():
        record.name = (root / record.name).as_posix()
    dataset.problems += [
        each._replace(file=str(root / each.file), image=each.image and (root / each.image).as_posix())
        for each in other.problems
    ]
    return records
