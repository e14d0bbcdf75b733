"""`boxwright export`"""

import argparse

from detection.cli.shared import Reply, add_by_class, add_model, arguments_of
from detection.export.run import export
from detection.export.table import EXPORTERS, QUANTIZATIONS
from detection.inference.runtimes.opening import open_runtime
from detection.utils.boxes import NMS_THRESHOLD, SCORE_FLOOR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("--format", choices=EXPORTERS, help="default: by the suffix of --output, else keras")
    add("--output", metavar="PATH", help="default: detector, with the format's suffix")
    add("--no-nms", dest="nms", action="store_false", help="give every point's box and scores")
    add(
        "--input-size", nargs="?", const="auto", metavar="WxH", help="take one image of this size (bare: the network's)"
    )
    add_by_class(parser, "score_threshold", f"drop lower scores (default: {SCORE_FLOOR}, as mAP needs)")
    add("--nms-threshold", type=float, metavar="IOU", help=f"default: {NMS_THRESHOLD}; a ready detector needs none")
    add("--max-detections", type=int, metavar="N", help="in an image (default: the model's)")
    add("--class-agnostic", action="store_true", help="let boxes of different classes suppress each other")
    add("--quantize", choices=QUANTIZATIONS, help="for onnx and litert; int8 is calibrated on the training images")
    add("--data", metavar="DATA", help="where the model's dataset is now, if it has moved")


def run(options: argparse.Namespace) -> Reply:
    summary = export(
        open_runtime(options.model, image_size=options.image_size), **arguments_of(options, "model", "image_size")
    )
    lines = [
        f"Wrote {summary['output']} ({summary['bytes'] / 1e6:.1f} MB) and {summary['metadata']}",
        f"In its own runtime it matches the snapshot on {summary['verified_images']} test images.",
    ]
    for name, row in summary.get("comparison", {}).items():
        mean_ap = "" if row["mAP"] is None else f"  mAP {row['mAP']:.4f}"
        lines.append(f"{name:<8}{row['bytes'] / 1e6:7.1f} MB {row['milliseconds']:7.1f} ms{mean_ap}")
    return Reply(summary, "\n".join(lines))
