"""`draftline admin declare`, which the Helm chart's migration job runs."""

import json
import os
from typing import Annotated, Any

import typer

from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import Action
from draftline.fleet.actions import CHANGE_MODEL, POOL_SETTINGS

app = typer.Typer()


@app.command()
def declare(
    declared: Annotated[str, typer.Argument(metavar="JSON", help="The pools and models, as the chart writes them.")],
    before: Annotated[str, typer.Option(metavar="JSON", help="The last ones, if the database has none.")] = "{}",
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Apply what has changed in a deployment's pools and models since it last declared them, and keep the rest."""
    try:
        now, earlier = _subjects(json.loads(declared)), _subjects(json.loads(before))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DraftlineError(f"That is not a declaration as the Helm chart writes it: {error!r}.") from None
    names = [subject.removeprefix("pool ") for subject in now if subject.startswith("pool ")]
    tokens = {name: os.environ.get(f"DRAFTLINE_JOIN_TOKEN_{name.upper().replace('-', '_')}", "") for name in names}
    startup.open_database()
    from draftline.fleet import declaring

    applied, removed = declaring.apply(now, earlier, tokens)
    lines = [f"The {subject}: set {', '.join(changes)}." for subject, changes in applied.items()]
    lines += [f"Staff removed the model {name}, so its values are not applied." for name in removed]
    report(as_json, {"applied": applied}, "\n".join(lines) or "Nothing has changed in the values.")


def _subjects(declared: dict[str, Any]) -> dict[str, dict[str, Any]]:
    subjects = {}
    for name, pool in declared.get("pools", {}).items():
        own = {"is_fallback": pool["fallback"], "token_key": pool["tokenKey"]}
        subjects[f"pool {name}"] = _fields(POOL_SETTINGS, pool["options"]) | own
    for name, model in declared.get("models", {}).items():
        options = dict(zip(model["terms"][::2], model["terms"][1::2], strict=True))
        own = {"pools": model["pools"]}
        subjects[f"model {name}"] = _fields(CHANGE_MODEL, {"--cached-input-price": ""} | options) | own
    return subjects


def _fields(action: Action, options: dict[str, str]) -> dict[str, Any]:
    by_option = {field.option: field for field in action.fields}
    return {by_option[option].name: by_option[option].parse(typed) for option, typed in options.items()}
