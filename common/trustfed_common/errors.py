"""Errors that are meant for people."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TrustFedError(Exception):
    """A failure that the user can mend. Its message names the cause and the fix in a line or two."""


class Refusal(TrustFedError):
    """An update or a call that is turned away. `reason` comes from a fixed set and labels a metric."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def explain_invalid(error: ValidationError) -> str:
    """Say on one line which keys are wrong and why."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{key}: {message}".removeprefix(": ").replace("Value error, ", ""))
    return "; ".join(problems)
