"""Writes the manual's lists of commands and routes from the code. Run it from the repository's root."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from draftline.cli import admin
from draftline.cli.main import app
from draftline.core import startup

NOTE = "<!-- Written by scripts/write_references.py. -->"

COMMANDS = """# Commands

You can run any of these with `--help`, which describes each option. After `make run`, the program is
`.venv/bin/draftline`. To install it in an environment of your own, run `pip install .` in the clone.

Commands that use the database take `--data-dir`, and those that report take `--json`. What you leave out stays as it
is. `ORG` is an organisation's slug or name, or a member's address.
"""

ROUTES = """# Routes

You can find each route's fields on any site's `/reference/` page, which shows staff's routes only to staff.
`GET /api/v1/schema` gives all of them as OpenAPI.
"""

OTHER_ROUTES = """
## Other routes

`/healthz`, `/readyz` and `/metrics` are for [monitoring](../running/monitoring.md).
Stripe calls [the webhook](../running/payments.md), and workers call
[their own routes](../how-it-works/worker-protocol.md#joining).
"""


def commands() -> dict[str, Any]:
    """Every command, by the words that follow `draftline`."""
    found = {}
    for name, command in typer.main.get_group(app).commands.items():
        members = admin.commands() if name == "admin" else getattr(command, "commands", {"": command})
        found |= {f"{name} {member}".strip(): each for member, each in members.items()}
    return found


def _command_lines() -> Iterator[str]:
    for name, command in commands().items():
        arguments = [each for each in command.params if each.param_type_name == "argument" and each.required]
        usage = " ".join(["draftline", name, *((each.metavar or each.name).upper() for each in arguments)])
        options = [
            f"`{'/'.join(each.opts + each.secondary_opts)}`"
            for each in command.params
            if each.param_type_name == "option" and not each.hidden and each.opts[0] not in ("--data-dir", "--json")
        ]
        summary = " ".join(command.help.split("\n\n")[0].split())
        yield f"- **`{usage}`**: {summary}" + (f"\n  Options: {', '.join(options)}." if options else "")


def _route_lines() -> Iterator[str]:
    startup.load_django()
    from draftline_web.pages import reference  # it needs Django

    for section in reference.sections():
        yield f"\n## {section.title}\n\n{section.note}\n"
        for route in section.operations:
            yield f"- `{route.method} {route.path}`: {route.summary}."


def pages() -> dict[str, str]:
    return {
        "docs/running/commands.md": "\n".join([NOTE, COMMANDS, *_command_lines(), ""]),
        "docs/api/routes.md": "\n".join([NOTE, ROUTES.rstrip(), *_route_lines(), OTHER_ROUTES]),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        Path(path).write_text(text)
