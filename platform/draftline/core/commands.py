"""What commands share: --data-dir and --json, results and tables, and options made from a staff action."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from draftline.core import json_codec, startup
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import Action, Field, Kind

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Given = dict[str, Any]  # by the names of the action's fields. What was left out is not there
prints_json = ContextVar("prints_json", default=False)  # for a command that shows its progress
_MOMENTS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"]
_TYPES: dict[Kind, tuple[Any, str | None]] = {
    Kind.WHOLE: (int, "N"),
    Kind.NUMBER: (float, "N"),
    Kind.USD: (str, "USD"),
    Kind.SWITCH: (bool, None),
    Kind.WORDS: (str, "NAME,..."),
    Kind.SAMPLING: (str, "NAME=VALUE,..."),
    Kind.RECORD: (str, "NAME"),
    Kind.RECORDS: (list[str], "NAME"),
    **dict.fromkeys([Kind.MOMENT, Kind.FIRST_DAY, Kind.LAST_DAY], (datetime, "YYYY-MM-DD[THH:MM]")),
}


class Result(NamedTuple):
    """What a staff command prints."""

    data: dict[str, Any]  # what --json prints
    text: str


def export_data_dir(path: Path | None) -> Path | None:
    """Put --data-dir in the environment, where the settings and child processes read it."""
    if path is not None:
        os.environ["DRAFTLINE_DATA_DIR"] = str(path)
    return path


DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        envvar="DRAFTLINE_DATA_DIR",
        callback=export_data_dir,
        help="Where Draftline keeps its files.",
        show_default="~/.draftline",
    ),
]


def report(as_json: bool, data: dict[str, Any], text: str) -> None:
    print(json_codec.encode(data).decode() if as_json else text)


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """Plain columns under the rows' keys. A row stays on one line at any width, so that grep finds it whole."""
    if not rows:
        return ""
    lines = [[heading.upper() for heading in rows[0]]]
    lines += [["-" if cell in (None, "") else str(cell) for cell in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def command(
    app: typer.Typer, action: Action | None = None, name: str | None = None
) -> Callable[[Callable[..., Result]], None]:
    """Add a `draftline admin` command. It takes --data-dir and --json, and runs with the database open.

    With an `action`, it has an option for each of the action's fields, and its first parameter gets their values.
    """

    def add(function: Callable[..., Result]) -> None:
        @wraps(function)
        def run(data_dir: Path | None, as_json: bool, **arguments: Any) -> None:
            given = _take_fields(action, arguments) if action else {}
            startup.open_database()
            prints_json.set(as_json)
            report(as_json, *(function(action.resolve(given), **arguments) if action else function(**arguments)))

        parameters = [
            *(each for field in (action.fields if action else ()) for each in _parameters(field)),
            *list(inspect.signature(function).parameters.values())[bool(action) :],
            _parameter("data_dir", DataDir, None),
            _parameter("as_json", Json, False),
        ]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name)(run)

    return add


def _take_fields(action: Action, arguments: dict[str, Any]) -> Given:
    given: Given = {}
    for field in action.fields:
        typed = arguments.pop(field.name)
        if arguments.pop(f"clear_{field.name}", False):
            if typed is not None:
                raise DraftlineError(f"Give {field.option} or {field.clear_flag}, not both.")
            given[field.name] = None
        elif typed is not None:
            given[field.name] = _value(field, typed)
    return given


def _value(field: Field, typed: Any) -> Any:
    if typed == "" and field.clear_flag:  # as from a shell variable that is not set
        raise DraftlineError(f"{field.option} cannot be empty. To undo it, give {field.clear_flag}.")
    if field.kind is Kind.WHOLE and not field.least <= typed <= field.most:
        raise DraftlineError(f"{field.option} must be from {field.least} to {field.most:,}.")
    if isinstance(typed, datetime):
        return typed.replace(tzinfo=UTC)
    return field.parse(typed) if isinstance(typed, str) else typed


def _parameters(field: Field) -> Iterator[inspect.Parameter]:
    value_type, metavar = _TYPES.get(field.kind, (str, None))
    panel = field.section or None
    option = typer.Option(
        f"{field.option}/--no-{field.option[2:]}" if field.kind is Kind.SWITCH else field.option,
        metavar=metavar,
        help=f"{field.label}. {field.help}{' Repeat it for more.' * (field.kind is Kind.RECORDS)}",
        formats=_MOMENTS,
        rich_help_panel=panel,
    )
    yield _parameter(field.name, Annotated[value_type | None, option], ... if field.required else None)
    if field.clear_flag:
        option = typer.Option(field.clear_flag, help=f"Undo {field.option}.", rich_help_panel=panel)
        yield _parameter(f"clear_{field.name}", Annotated[bool, option], False)


def _parameter(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
