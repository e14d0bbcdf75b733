"""The Keras callback for COCO AP."""

from typing import Any

from eval.callback import EvaluationCallback, Gather
from eval.scoring import EvalConfig

__all__ = ["CocoEval"]


class CocoEval(EvaluationCallback):
    """Logs COCO's AP over IoU .50:.95 of `model` on `generator` as `mAP`. `engine` is "hotcoco" or "pycocotools"."""

    def __init__(
        self,
        generator: Any,
        model: Any = None,
        *,
        engine: str = "hotcoco",
        max_detections: int | None = None,
        every: int = 1,
        verbose: int = 1,
        gather: Gather | None = None,
    ) -> None:
        eval_config = EvalConfig(protocol="coco", engine=engine, max_detections=max_detections)
        super().__init__(generator, model, eval_config, every=every, verbose=verbose, gather=gather)
