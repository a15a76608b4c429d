"""A source's rows, with an account of how they were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trustfed_common.logs import printable
from trustfed_common.recipe import TaskName
from trustfed_common.rows import Row


@dataclass(frozen=True)
class Table:
    """`columns` holds the names that were used, by role, and `skipped` counts rows by cause.

    `label_counts` has every label, in order. `notes` are sentences on choices that the user should see.
    """

    rows: Sequence[Row]
    task: TaskName
    labels: tuple[str, ...]
    columns: Mapping[str, tuple[str, ...]]
    label_counts: Mapping[str, int]
    skipped: Mapping[str, int]
    notes: tuple[str, ...] = ()

    def describe_skipped(self) -> str:
        """One line on the skipped rows, empty if there are none."""
        total = sum(self.skipped.values())
        causes = ", ".join(f"{count} with {cause}" for cause, count in self.skipped.items())
        return f"Skipped {total} {'row' if total == 1 else 'rows'}: {causes}." if total else ""

    def remarks(self) -> list[str]:
        """What whoever reads the rows must say aloud."""
        return [printable(remark) for remark in (self.describe_skipped(), *self.notes) if remark]

    def summary(self) -> str:
        """Plain text on the rows, columns, label counts and skipped rows. It quotes no row's text."""
        columns = "; ".join(f"{role} from {', '.join(names)}" for role, names in self.columns.items())
        lines = [f"Rows: {len(self.rows)}", f"Task: {self.task}", f"Columns: {columns}"]
        if self.label_counts:
            width = min(48, max(map(len, self.label_counts)))
            lines.append(f"Labels: {len(self.labels)}")
            lines += [f"  {label:<{width}}  {count}" for label, count in self.label_counts.items()]
        lines += [self.describe_skipped() or "Skipped no rows.", *self.notes]
        return "\n".join(map(printable, lines))
