"""`draftline admin`, which gathers the concepts' commands. They need Django, so they are loaded only when asked for."""

import argparse
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

import typer
from typer.core import TyperGroup

from draftline.cli import options
from draftline.core import startup
from draftline.core.commands import export_data_dir

_CONCEPTS = (
    *("teams", "promos", "credit", "accounts", "catalogue"),
    *("fleet/pools", "fleet/workers", "fleet/drafters", "reports", "tuning"),
)


class _Admin(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Django's settings name the database, so the data folder must be known before the command's options are.
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--data-dir", nargs="?")
        export_data_dir(early.parse_known_args(args)[0].data_dir)
        self.commands = commands(args[0] if args else "")
        return super().parse_args(ctx, args)


@cache
def commands(name: str = "") -> dict[str, Any]:
    """The commands of the concept that defines `name`, or those of every concept if none does.

    Importing them all would take most of a command's time, so the concept is found in the files' text.
    """
    startup.load_django()
    definition, root = f"\ndef {name.replace('-', '_')}(", files("draftline")
    defining = [each for each in _CONCEPTS if definition in (root / each / "commands.py").read_text("utf-8")]
    gathered = typer.Typer(add_completion=False)
    for concept in defining or _CONCEPTS:
        gathered.add_typer(import_module(f"draftline.{concept.replace('/', '.')}.commands").app)
    options.refuse_repeats(gathered)
    return dict(typer.main.get_group(gathered).commands)


app = typer.Typer(cls=_Admin, help="Manage organisations, credit, models, pools and workers.", no_args_is_help=True)
