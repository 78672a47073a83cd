"""The results of dataset checks. An error stops a run, and a warning does not."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from trainable.errors import UserError
from trainable.text import escape_control_characters, escape_undecodable


class LabelFormatError(UserError):
    """A label file that cannot be read. Each argument is a reason, or a (line number, reason) pair."""

    def __init__(self, *reasons: str | tuple[int, str]) -> None:
        super().__init__(*reasons)
        self.reasons = [(None, reason) if isinstance(reason, str) else reason for reason in reasons]


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning."""

    kind: str  # a plural noun phrase that completes "and 12 more ..."
    file: str  # empty if it concerns the whole dataset
    line: int | None
    message: str

    def __str__(self) -> str:
        location = f"{self.file}, line {self.line}" if self.line else self.file
        return escape_control_characters(f"{location}: {self.message}" if location else self.message)


@dataclass
class DiagnosticCollector:
    """The errors and warnings of the dataset in ``root``."""

    root: Path
    errors: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)

    def get_name(self, path: Path) -> str:
        """Return ``path`` relative to the root, as valid Unicode."""
        return escape_undecodable(path.as_posix().removeprefix(self.root.as_posix()).lstrip("/"))

    def add(
        self, kind: str, file: Path | None, message: str, line: int | None = None, *, is_error: bool = True
    ) -> None:
        """Record an error, or a warning if not ``is_error``."""
        diagnostic = Diagnostic(kind, self.get_name(file) if file else "", line, message)
        (self.errors if is_error else self.warnings).append(diagnostic)

    def warn(self, kind: str, file: Path | None, message: str) -> None:
        """Record a warning."""
        self.add(kind, file, message, is_error=False)

    def add_format_error(self, file: Path, error: LabelFormatError) -> None:
        """Record an error for each reason why ``file`` is unreadable."""
        for line, reason in error.reasons:
            self.add("errors in label files", file, reason, line)


def truncate_diagnostics(diagnostics: list[Diagnostic], max_per_kind: int) -> list[str]:
    """Return the first lines of each kind, so that a frequent kind does not hide a rare one."""
    groups = defaultdict(list)
    for diagnostic in diagnostics:
        groups[diagnostic.kind].append(diagnostic)
    lines: list[str] = []
    for kind, group in groups.items():
        lines += map(str, group[:max_per_kind])
        if len(group) > max_per_kind:
            lines.append(f"... and {len(group) - max_per_kind:,} more {kind}")
    return lines
