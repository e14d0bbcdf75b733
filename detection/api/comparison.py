"""`compare`: whether two detectors differ by more than noise."""

import json
from pathlib import Path
from typing import Any

from detection.api.detector import Detector
from detection.api.scoring import SCORING_OPTIONS, Scoring, open_subject
from detection.config.parsing import refuse_other_options
from detection.data.dataset import Dataset


def compare(
    first: str | Path | Detector,
    second: str | Path | Detector,
    format: str | Path | Dataset,
    data: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score two detectors on the same images, and return what `boxwright compare --json` prints.

    Args:
        first, second: Each a model's path, what `load` gives, or a detections file.
        format: A format such as "voc", with the folder or file as `data`; a folder that shows its format; or a dataset.
        **options: The flags of `boxwright compare` with underscores, such as `split` and `protocol`.
    """
    refuse_other_options(options, [*SCORING_OPTIONS, "split", "tile", "batch_size"])
    cap = options.get("max_detections")
    subjects = [each.runtime if isinstance(each, Detector) else open_subject(each, cap) for each in (first, second)]
    return json.loads(json.dumps(Scoring(subjects, format, data, **options).comparison(*subjects)))
