"""The one splitter: it sees to it that what is scored was never learnt."""

from collections.abc import Collection, Mapping, Sequence

from detection.config.card import Card, ImageKey
from detection.config.options import DataOptions
from detection.data.dataset import Dataset, Record
from detection.data.likeness import copies_among
from detection.data.splits.holdout import hold_out
from detection.utils import console


def split(
    dataset: Dataset,
    options: DataOptions,
    parent: Card | None,
    learnt: Collection[Record] = (),
    is_held_out: Mapping[str, bool] | None = None,
) -> None:
    """Make "train" and "val" fair. A stated "val" is used if any of it can be, and otherwise a share is held out.

    Args:
        dataset: Its "train", its "val" where it states one, and its test images as `reserved`.
        options: They give the share, and say whether the user chose the validation images.
        parent: An earlier model, whose held-out images stay out of training.
        learnt: The images that it trained on.
        is_held_out: What `draw_hold_out` gave before other datasets joined. Those images keep their side.
    """
    splits = dataset.splits
    is_chosen = bool(options.val_split or options.val_data or not dataset.root)
    by_people = [record for record in splits["train"] if not record.model_labelled]
    guessed = [record for record in splits["train"] if record.model_labelled]
    _leave_out(dataset, "train", copies_among(guessed, by_people), "model-labelled, and a person has labelled them too")
    _leave_out_copies(dataset, dataset.reserved, "test")

    if is_stated := "val" in splits:
        # Where nothing better is at hand, they stay, and the score's name says what they are.
        unchecked = {record for record in splits["val"] if record.model_labelled}
        if len(unchecked) < len(splits["val"]) or (by_people and not is_chosen):
            _leave_out(dataset, "val", unchecked, "model-labelled, and so no truth")
        seen = set(learnt).intersection(splits["val"])
        if len(seen) < len(splits["val"]) or not (is_chosen or set(learnt).issuperset(splits["train"])):
            _leave_out(dataset, "val", seen, "the earlier model trained on them")
        if not (_leave_out_copies(dataset, splits["val"], "validation") or is_chosen):
            _leave_out(dataset, "val", set(splits["val"]), "they are the training images again")
    held = set(find_again(splits["train"], parent.held_out)) if parent else set()
    if splits.get("val") or (is_stated and is_chosen):
        _leave_out(dataset, "train", held, "the earlier model held them out")
        return
    settled = is_held_out or {}
    held.update(record for record in splits["train"] if settled.get(record.digest))
    stay_in = {record for record in splits["train"] if record.digest in settled}.union(learnt)
    _hold_out(dataset, options, held, stay_in - held)


def draw_hold_out(dataset: Dataset, options: DataOptions) -> dict[str, bool]:
    """Tell, by digest, which of the training images that a person labelled would be held out."""
    records = [record for record in dataset.splits["train"] if not record.model_labelled]
    chosen = hold_out(records, options.val_fraction, may_cut=options.group_by is None)
    digests = {record.digest for record in chosen}
    return {record.digest: record.digest in digests for record in records}


def split_again(dataset: Dataset, card: Card) -> None:
    """Give the dataset the very splits that the model of `card` had, whatever rules made them."""
    splits, left_out, trained = dataset.splits, set(card.left_out or ()), set(card.trained_on)
    for name in ("train", "val"):
        splits[name] = [record for record in splits.get(name, ()) if _key(name, record) not in left_out]
    names = {key.name for key in card.held_out}  # which tell identical files apart
    held = {
        each for each in find_again(splits["train"], card.held_out) if each.digest not in trained or each.name in names
    }
    dataset.held_out, dataset.left_out = bool(held and not splits["val"]), left_out
    splits["val"] = splits["val"] or [record for record in splits["train"] if record in held]
    splits["train"] = [record for record in splits["train"] if record not in held]


def find_again(records: Sequence[Record], keys: Collection[ImageKey]) -> list[Record]:
    """The records that a snapshot lists: by content, so that renaming is harmless, or by name where that changed."""
    digests, present = {key.digest for key in keys}, {record.digest for record in records}
    names = {key.name for key in keys if key.digest not in present}
    return [record for record in records if record.digest in digests or record.name in names]


def _hold_out(dataset: Dataset, options: DataOptions, held: set[Record], learnt: set[Record]) -> None:
    splits, records = dataset.splits, dataset.splits["train"]
    chosen = hold_out(records, options.val_fraction, held=held, learnt=learnt, may_cut=options.group_by is None)
    digests = {record.digest for record in chosen}
    if not all(record.digest in digests for record in records):  # a stretch may have ended between identical files
        chosen = {record for record in records if record.digest in digests}
    splits["train"] = [record for record in records if record not in chosen]
    splits["val"] = [record for record in records if record in chosen]
    if not all(record.model_labelled for record in chosen):
        guessed = {record for record in chosen if record.model_labelled}
        _leave_out(dataset, "train", guessed, "model-labelled, and of a scene that is held out")
        splits["val"] = [record for record in splits["val"] if record not in guessed]
    dataset.held_out = bool(chosen)
    if chosen:
        console.say(
            f"There is no validation split, so {len(splits['val']):,} of {len(records):,} images are held out "
            f"(--val-fraction {options.val_fraction:g}). The snapshot remembers which."
        )
    shared = {record.scene for record in chosen}.intersection(record.scene for record in splits["train"])
    if shared and not learnt:
        console.say("Most images show one scene, so a stretch of it is held out. mAP then holds for that scene alone.")
    _leave_out_copies(dataset, splits["val"], "validation")


def _leave_out_copies(dataset: Dataset, originals: Sequence[Record], title: str) -> bool:
    """Take the copies of these images out of training, unless no box would be left. Tell whether that was done."""
    copies = copies_among(dataset.splits["train"], originals)
    if copies and not any(len(record.targets) for record in dataset.splits["train"] if record not in copies):
        return False
    _leave_out(dataset, "train", copies, f"they are copies of {title} images")
    return True


def _leave_out(dataset: Dataset, name: str, records: set[Record], reason: str) -> None:
    if records:
        dataset.splits[name] = [record for record in dataset.splits[name] if record not in records]
        dataset.left_out = dataset.left_out | {_key(name, record) for record in records}
        use = "training" if name == "train" else "validation"
        console.say(f"Leaving {console.count(len(records), 'image')} out of {use}: {reason}.")


def _key(split: str, record: Record) -> str:
    return f"{split} {record.digest}" + (" model-labelled" if record.model_labelled else "")
