"""The `trustfed` command, run in the test's own process."""

from typer.testing import CliRunner

from trustfed.app import make_app


def trustfed(*arguments):
    """What the command prints on standard output. Its failures are raised."""
    result = CliRunner().invoke(make_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
