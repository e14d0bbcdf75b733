"""The analysis of a dataset's results, in terms of its files."""

from collections.abc import Mapping, Sequence

from detection.data.dataset import Record
from eval.analysis.figures import Analysis, analyze
from eval.scoring import EvalConfig
from eval.types import ImageId, Results


def analyze_records(
    results: Results,
    class_names: Sequence[str],
    eval_config: EvalConfig,
    records: Mapping[ImageId, Record],
    score_threshold: float | None = None,
    class_thresholds: Mapping[str, float] | None = None,
) -> Analysis:
    """As `analyze`, with near-duplicates drawn together and a `file` beside every image id."""
    groups = {key: record.scene or record.name for key, record in records.items()}
    analysis = analyze(results, class_names, eval_config, groups, score_threshold, class_thresholds)
    for row in (*analysis.figures["worst_images"], *analysis.figures["label_mistakes"]):
        row["file"] = records[row["image_id"]].name
    return analysis
