"""Child processes: starting, restarting and stopping them. None outlives its parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

from draftline.core.environment import CHILD_MARK
from draftline.core.errors import DraftlineError

STOP_SECONDS = 12
RESTARTS_A_MINUTE = 3


class Child:
    """Another `draftline` command, run as a child process."""

    def __init__(self, arguments: list[str], environment: Mapping[str, str], inherits: Sequence[int] = ()) -> None:
        self.name = arguments[0]
        # Celery takes seconds to stop. A job that is cut short is rolled back, and the next one does its work.
        self._stop_signal = signal.SIGKILL if self.name == "jobs" else signal.SIGTERM
        self._arguments = arguments
        self._environment = {**os.environ, **environment, CHILD_MARK: "1"}
        self._inherits = inherits
        self._restarts: list[float] = []
        self._process = self._start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def restart_if_dead(self) -> None:
        if self.exit_status is None:
            return
        self._restarts = [then for then in self._restarts if then > time.monotonic() - 60]
        if len(self._restarts) >= RESTARTS_A_MINUTE:
            raise DraftlineError(f"`draftline {self.name}` keeps stopping. Its own messages above say why.")
        print(f"`draftline {self.name}` stopped ({self.exit_status}). Starting it again.", file=sys.stderr)
        self._restarts.append(time.monotonic())
        self.stop()
        self._process = self._start()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def stop(self, grace_seconds: int = 0) -> None:
        self.signal(self._stop_signal)
        try:
            self._process.wait(grace_seconds + STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "draftline", *self._arguments],
            env=self._environment,
            stdin=subprocess.PIPE,
            pass_fds=self._inherits,
            # So that Ctrl-C reaches only the parent, which then stops its children in order.
            start_new_session=True,
        )


def is_child() -> bool:
    return CHILD_MARK in os.environ


def stop_when_parent_does() -> None:
    """In a child, stop once the parent has gone.

    Standard input is a pipe from it, which closes even if it is killed.
    """

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(STOP_SECONDS)
        os._exit(1)

    if is_child():
        threading.Thread(target=watch, name="parent watch", daemon=True).start()
