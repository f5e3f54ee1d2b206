"""Runs `draftline admin`, and parses any command, in the test's own process."""

import json

from typer.testing import CliRunner

from draftline.cli.main import app
from scripts.write_references import commands


def printed(*arguments):
    result = CliRunner().invoke(app, ["admin", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def admin(*arguments):
    return json.loads(printed(*arguments, "--json"))


def row(name, *arguments):
    """The line of a table that begins with this name, with single spaces."""
    return next(" ".join(line.split()) for line in printed(*arguments).splitlines() if line.startswith(name))


def parse(arguments):
    """The parameters of a `draftline` command, which is not run."""
    known = commands()
    length = 1 if arguments[0] in known else 2
    return known[" ".join(arguments[:length])].make_context("draftline", arguments[length:]).params
