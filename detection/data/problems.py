"""What is wrong with a dataset, gathered so that one pass reports all of it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

Severity = Literal["error", "repair", "warning"]


class Problem(NamedTuple):
    severity: Severity
    kind: str  # a heading that problems of one sort share
    file: str
    message: str
    # What it affects, so that a fault in a split that is not in use stops nothing. Neither means everything.
    image: str | None = None
    split: str | None = None


class BadFileError(Exception):
    """One file cannot be used. The message says why, and the caller adds the file's name."""


def summarize(problems: Iterable[Problem], examples: int) -> str:
    """Problems under their headings, errors last so that they end up in view."""
    groups: dict[tuple[Severity, str], list[Problem]] = defaultdict(list)
    for problem in sorted(problems, key=lambda each: ("repair", "warning", "error").index(each.severity)):
        groups[problem.severity, problem.kind].append(problem)
    lines = []
    for (severity, kind), group in groups.items():
        lines.append(f"{severity}: {kind} ({len(group):,})")
        lines += [f"  {problem.file}: {problem.message}" for problem in group[:examples]]
        if len(group) > examples:
            lines.append(f"  and {len(group) - examples:,} more; `boxwright check --json` lists all")
    return "\n".join(lines)
