"""Parts of a dataset's training images as datasets of their own, for the benchmark of teaching."""

from collections.abc import Sequence
from pathlib import Path

from detection.data.dataset import Dataset, Record
from detection.data.formats.convert import write_dataset


def write_subset(dataset: Dataset, records: Sequence[Record], folder: Path) -> Path:
    """Write these training images as COCO, with the dataset's whole validation split."""
    if not folder.exists():
        write_dataset({"train": records, "val": dataset.split("val")}, dataset.class_names, "coco", folder)
    return folder
