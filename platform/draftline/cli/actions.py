"""The command line's view of a staff action: an option for each of its fields."""

import inspect
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import wraps
from typing import Annotated, Any

import typer

from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import Action, Field, Kind

Given = dict[str, Any]  # by the names of the action's fields. What was left out is not there
Command = Callable[..., None]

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


def options_of(action: Action) -> Callable[[Command], Command]:
    """Show Typer the action's options in place of a command's first parameter. It runs with the database open."""

    def decorate(command: Command) -> Command:
        _, *own = inspect.signature(command).parameters.values()

        @wraps(command)
        def run(**arguments: Any) -> None:
            given: Given = {}
            for field in action.fields:
                typed = arguments.pop(field.name)
                if arguments.pop(f"clear_{field.name}", False):
                    if typed is not None:
                        raise DraftlineError(f"Give {field.option} or {field.clear_flag}, not both.")
                    given[field.name] = None
                elif typed is not None:
                    given[field.name] = _value(field, typed)
            startup.open_database()
            command(action.resolve(given), **arguments)

        parameters = [*(each for field in action.fields for each in _parameters(field)), *own]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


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
