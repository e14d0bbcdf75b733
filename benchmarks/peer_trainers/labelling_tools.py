"""Reads pre-labels with Label Studio's SDK and labelme's own reader, and prints the boxes that each found."""

import json
import sys
from pathlib import Path

from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface
from labelme._label_file import LabelFile


def through_label_studio(folder: Path) -> dict[str, list]:
    """Check each task against the interface, submit its prediction as an annotation, and export those as COCO."""
    config, tasks = (folder / "interface.xml").read_text(), json.loads((folder / "tasks.json").read_text())
    interface = LabelInterface(config)
    interface.validate()
    for number, task in enumerate(tasks):
        # One by one, since the SDK's validate_task fails on any task that has predictions.
        assert interface.validate_task({"data": task["data"]}), task
        assert interface.validate_prediction(task["predictions"][0]), task
        task |= {"id": number, "annotations": [{"id": number, "result": task["predictions"][0]["result"]}]}
    (folder / "export.json").write_text(json.dumps(tasks))
    Converter(config, str(folder), download_resources=False).convert_to_coco(
        str(folder / "export.json"), str(folder / "coco"), is_dir=False
    )
    coco = json.loads((folder / "coco/result.json").read_text())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    stems = {each["id"]: Path(each["file_name"]).stem for each in coco["images"]}
    boxes: dict[str, list] = {stem: [] for stem in stems.values()}
    for each in coco["annotations"]:
        x, y, width, height = each["bbox"]
        boxes[stems[each["image_id"]]].append([names[each["category_id"]], x, y, x + width, y + height])
    return boxes


def through_labelme(folder: Path) -> dict[str, list]:
    files = {path.stem: LabelFile(str(path)) for path in folder.glob("*.json")}
    return {
        stem: [[each["label"], *each["points"][0], *each["points"][1]] for each in file.shapes]
        for stem, file in files.items()
    }


print(json.dumps({"labelstudio": through_label_studio, "labelme": through_labelme}[sys.argv[1]](Path(sys.argv[2]))))
