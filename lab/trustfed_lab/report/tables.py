"""Results as plain tables: Markdown for people, and CSV for programs."""

import csv
import io
import re
from collections.abc import Sequence

from trustfed_common.errors import TrustFedError
from trustfed_common.logs import printable
from trustfed_lab.report.comparison import compare
from trustfed_lab.report.figures import figures_of
from trustfed_lab.result import Result

SHORTFALL = "shortfall"


def markdown(results: Sequence[Result], measure: str | None = None) -> str:
    """The rule-by-attack tables of one figure, by default the task's headline, or of its shortfalls."""
    available = figures_of(results)
    if not available or measure not in (None, SHORTFALL, *available):
        raise TrustFedError(
            f"These results have no {measure or 'measures'}. They have: {', '.join(available)}."
        )
    figure = available.get(measure or "", next(iter(available.values())))
    name = f"{figure.title} {SHORTFALL}" if measure == SHORTFALL else figure.title
    parts = []
    for comparison in compare(results):
        if measure == SHORTFALL and not comparison.has_shortfall(figure):
            raise TrustFedError("A shortfall is measured against oracle. Add it to --rule.")
        cells = comparison.shortfalls(figure) if measure == SHORTFALL else comparison.table(figure)
        columns = comparison.columns(figure)
        rows = [["Rule", *columns], ["---", *["---:"] * len(columns)]]
        rows += [[rule, *(cell.text for cell in each)] for rule, each in cells.items()]
        title = ", ".join(filter(None, [name + " (%)" * (figure.unit == "%"), comparison.title]))
        table = "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows)
        parts += [f"{_escaped(title)}:", table, *map(_escaped, comparison.notes)]
    return "\n\n".join(parts)


def as_csv(results: Sequence[Result]) -> str:
    """A line for each run, with every figure that it has. Shares are fractions."""
    figures, text = figures_of(results), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["setting", "rule", "attack", "seed", *figures])
    for comparison in compare(results):
        for cell, seeds in sorted(comparison.runs.items()):
            for result in seeds:
                names = map(_inert, (comparison.title, *cell, str(result.config.get("seed", ""))))
                values = (figure.of(result) for figure in figures.values())
                writer.writerow([*names, *("" if each is None else f"{each:.5g}" for each in values)])
    return text.getvalue()


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&]", r"\\\g<0>", printable(text))


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that starts with one of these signs for a formula."""
    return re.sub(r"^(?= *[=+@-])", "'", printable(text))
