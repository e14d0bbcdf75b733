"""Trains with the default recipe and scores the best snapshot: python benchmarks/accuracy.py FOLDER [NAME...]"""

import sys
from pathlib import Path

from common import DATA, boxwright, row

from detection.data.formats.sample import sample_dataset

RUNS = {
    "sample-voc": ("voc", None, "--backbone resnet50"),
    "sample-coco": ("coco", None, "--backbone resnet50"),
    "bccd": ("voc", "bccd", "--backbone resnet18 --image-size 320 --epochs 12"),
    "raccoon": ("voc", "raccoon", "--backbone resnet18 --image-size 256 --epochs 8"),
    "chess": ("coco", "chess", "--backbone resnet50 --image-size 320 --epochs 6"),
    "aquarium": ("yolo", "aquarium", "--backbone resnet50 --image-size 320 --epochs 4 --freeze-backbone"),
}

if __name__ == "__main__":
    row("data", "options", "seconds", "logged mAP", "mAP again", "COCO AP", "COCO AP50")
    for name in sys.argv[2:] or RUNS:
        (kind, dataset, options), folder = RUNS[name], Path(sys.argv[1], name)
        run = boxwright(
            "train", kind, *([DATA / dataset] if dataset else []), *options.split(), "--snapshot-path", folder
        )
        data = DATA / dataset if dataset else sample_dataset(kind)
        again = boxwright("evaluate", folder, kind, data, "--batch-size", 3)
        coco = again if kind != "voc" else boxwright("evaluate", folder, kind, data, "--protocol", "coco")
        figures = (f"{each['mAP']:.5f}" for each in (run, again))
        row(name, f"`{options}`", round(run["seconds"]), *figures, coco["mAP"], coco["AP50"])
