"""Running `draftline drafter` for a job. In a child, torch stays out of this process, and a crash ends only the job."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec

from draftline.core.environment import CHILD_MARK
from draftline.core.errors import DraftlineError

_POLL_SECONDS = 1
_NICENESS = 10


class _Progress(msgspec.Struct, frozen=True):
    doing: str
    share: float
    note: str


class _Listener(threading.Thread):
    """Reads the child's progress and its error message from its standard error."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(name="tuning progress", daemon=True)
        self._stream = stream
        self.progress, self.refusal = _Progress("Loading the target", 0, ""), ""

    def run(self) -> None:
        for line in self._stream:
            try:
                self.progress = msgspec.json.decode(line, type=_Progress)
            except (msgspec.DecodeError, UnicodeDecodeError):
                # Only the command's own error message is passed on. A traceback might quote a prompt.
                if line.startswith(b"draftline: "):
                    self.refusal = line.decode(errors="replace").removeprefix("draftline: ").strip()


def run(command: str, options: Mapping[str, object], folder: Path, report: Callable[..., None]) -> Any:
    """Run the command and return its JSON. `report` gets its progress each second, and ends it by raising."""
    words = [f"--{name}={value}" for name, value in options.items() if value]
    arguments = [sys.executable, "-P", "-m", "draftline", "drafter", command, *words]
    with (
        (printed := folder / f"{command}.json").open("wb") as output,
        # The mark and the pipe make it stop if this process is killed.
        subprocess.Popen(
            [*arguments, "--skip-unusable", "--progress-json", "--json"],
            cwd=folder,
            env={**os.environ, CHILD_MARK: "1"},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
        ) as child,
    ):
        assert child.stderr
        (listener := _Listener(child.stderr)).start()
        try:
            if CHILD_MARK in os.environ:  # this is `draftline up`, whose worker has first call on the cores
                os.setpriority(os.PRIO_PROCESS, child.pid, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
            while listener.is_alive():
                report(**msgspec.structs.asdict(listener.progress))
                listener.join(_POLL_SECONDS)
            status = child.wait()
        finally:
            child.kill()
            listener.join()
    if status:
        cause = "It needs torch, and enough memory for the target."
        raise DraftlineError(listener.refusal or f"`draftline drafter {command}` ended with status {status}. {cause}")
    return json.loads(printed.read_bytes())
