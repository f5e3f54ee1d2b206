"""The entry point: it lists every command, and prints an error as one line."""

import os
import sys
from typing import NoReturn

import typer
from django.db import DatabaseError

from draftline.cli import admin, bench, children, drafter, jobs, options, serve, up, verify, worker
from draftline.core.errors import DraftlineError
from draftline.ops.commands import audit, doctor, migrate
from draftline.ops.pool_check import commands as pool_check
from draftline_billing.errors import BillingError
from draftline_inference.core.errors import InferenceError

app = typer.Typer(
    help="Draftline: hosted inference with metered billing and speculative decoding.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (up.up, migrate, serve.serve, jobs.jobs, worker.worker, doctor, audit, verify.verify):
    app.command()(command)
app.add_typer(admin.app, name="admin")
app.add_typer(pool_check.app, name="pool")
app.add_typer(bench.app, name="bench")
app.add_typer(drafter.app, name="drafter")
options.refuse_repeats(app)


def main() -> None:
    children.stop_when_parent_does()
    try:
        sys.exit(app(prog_name="draftline", standalone_mode=False))
    except (DraftlineError, BillingError, InferenceError) as error:
        _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except typer.TyperException as error:
        if mistake := error.format_message().strip():  # there is none after a bare command, which prints its help
            _fail(f"{mistake} See --help.", status=2)
        sys.exit(2)
    except DatabaseError as error:
        place = "DATABASE_URL" if os.environ.get("DATABASE_URL") else "the data folder"
        _fail(f"Cannot use the database: {error}. Check {place}.")


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"draftline: {' '.join(message.split())}", file=sys.stderr)
    sys.exit(status)
