"""What the server and the worker tell each other. Photos go by their files, and boxes are in fractions."""

from dataclasses import dataclass, field

from eval.instances import Instances

MODEL_FILE = "model.keras"
LEARNER, GIVEN_MODEL = "learner", "--model"  # the two that propose


@dataclass(frozen=True, kw_only=True)
class Task:
    class_names: tuple[str, ...]
    upcoming: list[str]  # to make proposals for, the most urgent first
    changed: dict[str, Instances | None]  # accepted since the last task; None for one that was taken back
    to_check: list[str] = field(default_factory=list)  # labelled photos, for --model to look at
    threshold: float  # the learner's, for its card
    is_last: bool = False  # save, with these class names, and end


@dataclass(kw_only=True)
class Report:
    proposals: dict[tuple[str, str], Instances] = field(default_factory=dict)  # by proposer and file
    checked: dict[str, Instances] = field(default_factory=dict)  # what --model finds in those photos, by file
    thresholds: dict[str, float] = field(default_factory=dict)  # to start from, by proposer
    learnt_from: int = 0  # photos, if it has learnt since the last report
    is_resting: bool = False  # whether it had nothing to do
    failures: dict[str, str] = field(default_factory=dict)  # by proposer. An empty one has ended
