"""Progress for long commands: a bar in a terminal, a line now and then in a log, or JSON for a program."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

_SECONDS_BETWEEN = {"bar": 0.5, "lines": 15, "json": 1}

Show = Callable[[str, float, str], None]  # what is being done, the share of it that is, and a note


@contextmanager
def showing(*, as_json: bool = False) -> Iterator[Show]:
    """Yields a function that shows progress on standard error."""
    from rich.console import Console  # every command loads this module, and few show progress
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    kind = "json" if as_json else "bar" if console.is_terminal else "lines"
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    # Redrawn only when told: a thread that redrew would disturb whatever is being timed.
    bar = Progress(*columns, TextColumn("{task.fields[note]}"), console=console, auto_refresh=False)
    due_at: dict[str, float] = {}

    def show(doing: str, share: float, note: str) -> None:
        is_new = doing not in due_at
        if not is_new and share < 1 and time.monotonic() < due_at[doing]:
            return
        due_at[doing] = time.monotonic() + _SECONDS_BETWEEN[kind]
        if kind == "json":
            typer.echo(json.dumps({"doing": doing, "share": round(share, 4), "note": note}), err=True)
        elif kind == "lines":
            typer.echo(f"{doing}: {share:.0%}{f', {note}' if note else ''}", err=True)
        else:
            bar.start()
            task = bar.add_task(doing, total=1, note=note) if is_new else bar.task_ids[-1]
            bar.update(task, completed=share, note=note, refresh=True)

    try:
        yield show
    finally:
        if kind == "bar" and due_at:
            bar.stop()
