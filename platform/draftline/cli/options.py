"""Options that every command shares."""

import os
from pathlib import Path
from typing import Annotated

import typer


def _export_data_dir(path: Path | None) -> Path | None:
    # Settings come from the environment alone, and child processes inherit it.
    if path is not None:
        os.environ["DRAFTLINE_DATA_DIR"] = str(path)
    return path


DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        envvar="DRAFTLINE_DATA_DIR",
        callback=_export_data_dir,
        help="Where Draftline keeps its files.",
        show_default="~/.draftline",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
