"""The Keras callback for Pascal VOC mAP."""

from typing import Any

from eval.callback import EvaluationCallback, Gather
from eval.errors import InputError
from eval.scoring import EvalConfig

__all__ = ["Evaluate"]


class Evaluate(EvaluationCallback):
    """Logs the devkit's mAP of `model` on `generator`: all points for protocol "voc", 11 points for "voc07"."""

    def __init__(
        self,
        generator: Any,
        model: Any = None,
        *,
        protocol: str = "voc",
        iou_threshold: float = 0.5,
        max_detections: int | None = None,
        every: int = 1,
        verbose: int = 1,
        gather: Gather | None = None,
    ) -> None:
        if protocol not in ("voc", "voc07"):
            raise InputError(f"Evaluate's protocol is 'voc' or 'voc07', not {protocol!r}. For COCO, use CocoEval.")
        eval_config = EvalConfig(protocol=protocol, iou_threshold=iou_threshold, max_detections=max_detections)
        super().__init__(generator, model, eval_config, every=every, verbose=verbose, gather=gather)
