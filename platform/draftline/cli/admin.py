"""`draftline admin`, which gathers the concepts' commands. They need Django, so they are loaded only when asked for."""

import argparse
from functools import cache
from importlib import import_module
from typing import Any

import typer
from django.conf import settings
from typer.core import TyperGroup

from draftline.cli import options
from draftline.core import startup
from draftline.core.commands import export_data_dir
from draftline.server import base_settings

# Those that have commands, in the order that help lists them.
_CONCEPTS = (
    *("teams", "promos", "credit", "accounts", "catalogue"),
    *("fleet.pools", "fleet.workers", "fleet.drafters", "reports", "tuning"),
)


class _Admin(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Django's settings name the database, so the data folder must be known before the command's options are.
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--data-dir", nargs="?")
        export_data_dir(early.parse_known_args(args)[0].data_dir)
        asks_for_help = args in ([], ["--help"]) or args[1:] == ["--help"]
        if asks_for_help and not settings.configured:  # help needs no database, and a bad setting must not hide it
            settings.configure(**{name: value for name, value in vars(base_settings).items() if name.isupper()})
        self.commands = commands(args[0] if args else "")
        return super().parse_args(ctx, args)


@cache
def commands(name: str = "") -> dict[str, Any]:
    """Every concept's commands. Loading stops early at the concept that has `name`, as each import takes time."""
    startup.load_django()
    found: dict[str, Any] = {}
    for concept in reversed(_CONCEPTS):
        gathered = typer.Typer(add_completion=False)
        gathered.add_typer(import_module(f"draftline.{concept}.commands").app)
        options.refuse_repeats(gathered)
        found = {**typer.main.get_group(gathered).commands, **found}
        if name in found:
            break
    return found


app = typer.Typer(cls=_Admin, help="Manage organisations, credit, models, pools and workers.", no_args_is_help=True)
