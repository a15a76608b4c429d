"""`trustfed report`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, a grid or a server's state folder.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: DIR/report.html]")] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the rule-by-attack table instead.")
    ] = False,
    measure: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Print the table of this measure, such as attackers-share."),
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print a line for each run instead.")] = False,
) -> None:
    """Write one self-contained HTML page of results."""
    from trustfed_lab.report import tables, write_report
    from trustfed_lab.report.sources import read_results

    if csv:
        typer.echo(tables.as_csv(read_results(folder)), nl=False)
    elif markdown or measure:
        typer.echo(tables.markdown(read_results(folder), measure))
    else:
        typer.echo(write_report(folder, out))
