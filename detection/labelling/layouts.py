"""Where a folder of `label` keeps a photo and its boxes. A format's own writer says how."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from detection.data.formats import coco, voc, yolo
from detection.data.formats.files import Files, stem_of
from detection.data.formats.json_files import read_json
from detection.data.formats.text import read_text
from detection.data.formats.writing import Labelled
from detection.data.formats.yolo_layout import read_settings
from detection.utils.storage import explained_write_errors, write_text
from detection.utils.yaml_text import parse_yaml

HEADER = "# Labelled with boxwright label"
# By the place of an image in the dataset: its split, and its boxes in pixels. None takes it out.
Changes = Mapping[Path, tuple[str, Labelled | None]]


class Layout:
    """`sources` has the label file of each image that the dataset holds."""

    format: str
    has_numbered_classes = False  # whether its label files name a class by its number

    def __init__(self, folder: Path) -> None:
        self.folder, self.sources = folder, dict[Path, Path]()

    def class_names(self) -> list[str]:
        raise NotImplementedError

    def set_classes(self, names: Sequence[str], before: Sequence[str]) -> None:
        """Write the list of classes. Each name takes the place of the one `before`."""
        raise NotImplementedError

    def image_folders(self, split: str, known: Sequence[Path]) -> list[Path]:
        """Return where a new image of a split goes. `known` are the folders of those that it has."""
        raise NotImplementedError

    def write(self, changes: Changes, class_names: Sequence[str]) -> None:
        raise NotImplementedError

    def has_labels(self) -> bool:
        raise NotImplementedError

    def has_labels_for(self, image: Path) -> bool:
        raise NotImplementedError

    def _put(self, file: Path, text: str | None) -> None:
        if text is None:
            with explained_write_errors(file):
                file.unlink(missing_ok=True)
        else:
            write_text(file, text)


class YoloLayout(Layout):
    format, has_numbered_classes = "yolo", True

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._settings = folder / "data.yaml"

    def class_names(self) -> list[str]:
        layout = read_settings(str(self._settings), required=True) if self._settings.exists() else None
        names = (layout and layout.names) or {}
        return [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)]

    def set_classes(self, names: Sequence[str], before: Sequence[str]) -> None:
        # `val` as Ultralytics wants it where there is no validation split.
        settings: dict[str, Any] = {"train": "images", "val": "images"}
        if self._settings.exists():
            settings = parse_yaml(read_text(str(self._settings)))
        settings |= {"names": dict(enumerate(names))} | ({"nc": len(names)} if "nc" in settings else {})
        write_text(self._settings, f"{HEADER}\n{yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)}")

    def image_folders(self, split: str, known: Sequence[Path]) -> list[Path]:
        if known:
            return [Counter(known).most_common(1)[0][0]]
        layout = read_settings(str(self._settings), required=False)
        stated = [self.folder / entry for entry in (layout.entries.get(split, []) if layout else ())]
        return [next((place for place in stated if place.is_dir() and ".." not in place.parts), self.folder / "images")]

    def write(self, changes: Changes, class_names: Sequence[str]) -> None:
        for image, (_, labelled) in changes.items():
            self._put(self._label_file(image), labelled and yolo.rows_of(labelled))

    def has_labels(self) -> bool:
        files = Files(self.folder)
        listed = files.with_suffix(".txt")
        return any(files.has_image_named(stem_of(file)) for file in listed) or yolo.recognizes(files)

    def has_labels_for(self, image: Path) -> bool:
        return self._label_file(image).exists()

    def _label_file(self, image: Path) -> Path:
        parts = ["labels" if part == "images" else part for part in image.relative_to(self.folder).parent.parts]
        return self.sources.get(image) or self.folder.joinpath(*parts, f"{image.stem}.txt")


class VocLayout(Layout):
    format = "voc"

    def class_names(self) -> list[str]:
        return read_json(str(self.folder / voc.CLASSES_FILE), dict[str, list[str]], "list of classes")["labels"]

    def set_classes(self, names: Sequence[str], before: Sequence[str]) -> None:
        write_text(self.folder / voc.CLASSES_FILE, json.dumps({"labels": list(names)}))

    def image_folders(self, split: str, known: Sequence[Path]) -> list[Path]:
        return [self.folder / "JPEGImages"]

    def write(self, changes: Changes, class_names: Sequence[str]) -> None:
        for image, (split, labelled) in changes.items():
            file = self.sources.get(image) or self.folder / "Annotations" / f"{image.stem}.xml"
            if not (labelled and file.exists()):
                listing = self.folder / "ImageSets" / "Main" / f"{split}.txt"
                lines = read_text(str(listing)).splitlines() if listing.exists() else []
                stems = [line for line in lines if line != image.stem] + ([image.stem] if labelled else [])
                write_text(listing, "".join(f"{stem}\n" for stem in stems))
            self._put(file, labelled and voc.xml_of(labelled, class_names))

    def has_labels(self) -> bool:
        return any(self.folder.glob("Annotations/*.xml"))

    def has_labels_for(self, image: Path) -> bool:
        return (self.folder / "Annotations" / f"{image.stem}.xml").exists()


class CocoLayout(Layout):
    """A split's file is held as it was read, so that an edit changes only the rows of its image."""

    format = "coco"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        files = sorted(folder.glob("annotations/instances_*.json"), key=lambda file: file.stem != "instances_train")
        self._documents = {file: read_json(str(file), dict[str, Any]) for file in files}

    def class_names(self) -> list[str]:
        return list(dict.fromkeys(row["name"] for each in self._documents.values() for row in each["categories"]))

    def set_classes(self, names: Sequence[str], before: Sequence[str]) -> None:
        for file, document in self._documents.items():
            ids = {row["name"]: row["id"] for row in document["categories"]}
            unused, old = max(ids.values(), default=0) + 1, dict(enumerate(before))
            rows = [{"id": ids.get(old.get(n), unused + n - len(old)), "name": name} for n, name in enumerate(names)]
            self._store(file, document | {"categories": rows})

    def image_folders(self, split: str, known: Sequence[Path]) -> list[Path]:
        return [self.folder / split, self.folder / "images" / split]

    def write(self, changes: Changes, class_names: Sequence[str]) -> None:
        by_file: dict[Path, dict[str, Labelled | None]] = defaultdict(dict)
        for image, (split, labelled) in changes.items():
            file = self.sources.get(image) or self.folder / "annotations" / f"instances_{split}.json"
            by_file[file][image.name] = labelled
        for file, images in by_file.items():
            document = self._documents.get(file) or coco.document_of([], class_names)
            self._store(file, _with_images(document, images, class_names))

    def has_labels(self) -> bool:
        return any(document["images"] for document in self._documents.values())

    def has_labels_for(self, image: Path) -> bool:
        document = self._documents.get(self.folder / "annotations" / f"instances_{image.parent.name}.json", {})
        return any(row["file_name"] == image.name for row in document.get("images", ()))

    def _store(self, file: Path, document: dict[str, Any]) -> None:
        write_text(file, msgspec.json.encode(document).decode())
        self._documents[file] = document


def _with_images(
    document: dict[str, Any], changed: Mapping[str, Labelled | None], class_names: Sequence[str]
) -> dict[str, Any]:
    """Return a COCO file's content with other boxes for the images of these names. Every image keeps its id."""
    images = {row["file_name"]: row for row in document["images"]}
    stale = {images[name]["id"] for name in changed if name in images}
    rows = [row for row in document["annotations"] if row["image_id"] not in stale]
    last_image, last_row = (max((row["id"] for row in each), default=0) for each in (images.values(), rows))
    category_ids = {row["name"]: row["id"] for row in document["categories"]}
    for name, labelled in changed.items():
        if labelled is None:
            images.pop(name, None)
            continue
        own = coco.document_of([labelled], class_names)
        image = images.setdefault(name, own["images"][0] | {"id": (last_image := last_image + 1)})
        for row in own["annotations"]:
            category = category_ids[class_names[row["category_id"] - 1]]
            rows.append(row | {"id": (last_row := last_row + 1), "image_id": image["id"], "category_id": category})
    return document | {"images": list(images.values()), "annotations": rows}


def layout_of(folder: Path) -> Layout:
    if (folder / voc.CLASSES_FILE).exists():
        return VocLayout(folder)
    return CocoLayout(folder) if any(folder.glob("annotations/instances_*.json")) else YoloLayout(folder)
