"""What the `trustfed` and `agent` commands share."""

import functools
import inspect
import signal
import sys
from collections.abc import Callable
from typing import Any

import typer
from pydantic_core import ValidationError

from trustfed_common.errors import TrustFedError, explain_invalid
from trustfed_common.logs import printable

Command = Callable[..., Any]


def command_app(description: str) -> typer.Typer:
    """A Typer app whose tracebacks never print local variables, which may hold rows or secrets."""
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )


def option_group(parameter: str, build: Command) -> Callable[[Command], Command]:
    """Give a command the options of `build`, and pass it their result as `parameter`."""

    def decorate(command: Command) -> Command:
        shared = inspect.signature(build).parameters
        own = [each for name, each in inspect.signature(command).parameters.items() if name != parameter]

        @functools.wraps(command)
        def with_group(**values: object) -> object:
            built = build(**{name: values.pop(name) for name in shared})
            return command(**values, **{parameter: built})

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
        with_group.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_group.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_group

    return decorate


def run(app: typer.Typer) -> None:
    """Run a command, and turn a failure that the user can mend into one message and exit status 1."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app()
    except (TrustFedError, OSError, ValidationError) as error:
        message = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
        sys.exit("error: " + "\n".join(map(printable, message.splitlines())))
