"""What a score is called: plain mAP only where a person gave the boxes, and nothing behind the model has seen them."""

from collections.abc import Collection, Sequence

from detection.config.card import Card
from detection.config.starts import is_among
from detection.data.dataset import Record


def score_name(card: Card | None, records: Sequence[Record], learnt: Collection[Record] = ()) -> str:
    """Name the score of a model on these images. `learnt` has any that it trained on as another copy."""
    if records and all(record.model_labelled for record in records):
        return "agreement with the teacher" if card and card.config.has_no_labels else "agreement with a model's labels"
    if card is None:
        return "mAP"
    digests = {record.digest for record in records}
    learners = {
        "it": learnt or digests.intersection(card.trained_on),
        "its teacher": digests.intersection(card.teacher_learnt),
        "its start": pretrained_on(card, records),
    }
    return next((f"mAP on images that {who} learnt" for who, seen in learners.items() if seen), "mAP")


def pretrained_on(card: Card, records: Sequence[Record]) -> set[Record]:
    """Return those that the model's start had learnt, before any run."""
    return {each for photos in card.pretrained_on for each in records if is_among(photos, each.path or "", each.digest)}
