"""The `trustfed` command."""

import importlib
import pkgutil
import sys

import typer

from trustfed import commands
from trustfed.commands import inspect
from trustfed_common.console import command_app, run


def make_app(command: str = "") -> typer.Typer:
    """Health checks and scripts call `status` often, so it doesn't wait for the other commands' imports."""
    app = command_app(
        "Federated LoRA fine-tuning that shuts out poisoned updates. Start with `trustfed demo`."
    )
    if command == "status":
        app.add_typer(inspect.app)
        return app
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main() -> None:
    run(make_app(*sys.argv[1:2]))
