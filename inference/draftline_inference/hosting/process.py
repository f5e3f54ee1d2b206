"""Starting and stopping the engine's processes. None of them outlives the supervisor."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting.launch import Launch
from draftline_inference.vllm_plugin.draftline_vllm.keys import FILE_VARIABLE

TOKEN_VARIABLE = "DRAFTLINE_JOIN_TOKEN"
# Its input is a pipe from us, which closes even if we are killed outright. It then removes the keys, and kills its
# whole process group. A parent-death signal would reach only the engine's first process, and vLLM's others would
# keep the GPUs.
_GUARD = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read _; /bin/rm -rf -- "$0"; kill -KILL 0']
_TAIL_BYTES = 1 << 16  # vLLM follows the cause with several long tracebacks
_MOST_ERROR_CHARACTERS = 400
# Our own line, argparse's and pydantic's, and then any Python error.
_ERROR = re.compile(r"(?:^draftline: |: error: |  Value error, )(.+)|\b(\w+(?:Error|Exception): .+)", re.MULTILINE)


class StderrTail:
    """Copies a child's standard error to ours and keeps its end, so that staff can be told why the child died."""

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self.pipe = os.fdopen(writing, "wb")  # give it to the child, then close it
        self._tail = b""
        self._thread = threading.Thread(target=self._copy, args=[reading], name="stderr tail", daemon=True)
        self._thread.start()

    @property
    def has_own_message(self) -> bool:
        return self._tail.rstrip().rpartition(b"\n")[2].startswith(b"draftline: ")

    def last_error(self) -> str:
        """The last error of a child that has ended, or else its last line."""
        self._thread.join(1)  # its own children may keep the pipe open
        text = self._tail.decode(errors="replace").strip()
        errors = [worded or python for worded, python in _ERROR.findall(text)]
        causes = [error for error in errors if " above" not in error]  # and not "see the cause above"
        return (causes or errors or text.splitlines() or [""])[-1].strip()[:_MOST_ERROR_CHARACTERS]

    def _copy(self, reading: int) -> None:
        while data := os.read(reading, _TAIL_BYTES):
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            with suppress(OSError):
                os.write(2, data)
        os.close(reading)


class EngineProcess:
    def __init__(self, launch: Launch, keys: list[str]) -> None:
        self.stderr = StderrTail()
        self._keys_file = Path(tempfile.mkdtemp(prefix="draftline-keys-")) / "keys.json"
        self._keys: list[str] | None = None
        # In a group of its own, so that Ctrl-C reaches only the supervisor, which drains first.
        self._guard = subprocess.Popen(
            [*_GUARD, self._keys_file.parent], stdin=subprocess.PIPE, process_group=0, env={}
        )
        self.accept(keys)
        environment = {**os.environ, **launch.environment, FILE_VARIABLE: str(self._keys_file)}
        # As nvidia-smi numbers them, or its figures may be another GPU's. CUDA's own order is the fastest first.
        environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        environment.pop(TOKEN_VARIABLE, None)  # the engine may run a checkpoint's own code
        try:
            with self.stderr.pipe as errors:
                self._engine = subprocess.Popen(
                    launch.command, env=environment, stdin=subprocess.PIPE, stderr=errors, process_group=self._guard.pid
                )
        except OSError as error:
            self._guard.communicate()
            raise InferenceError(f"Cannot run {launch.command[0]}: {error.strerror}. Is it installed?") from None

    @property
    def ending(self) -> str | None:
        """How it ended, or None while it runs."""
        if (status := self._engine.poll()) is None:
            return None
        if status == 0:  # as vLLM's server does when the process that runs the model has died
            return "crashed"
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    @property
    def was_killed(self) -> bool:
        return self._engine.poll() == -signal.SIGKILL

    def accept(self, keys: list[str]) -> None:
        """Write the keys to the file that the engine reads for each request. A file that has vanished is put back."""
        if keys == self._keys and self._keys_file.exists():
            return
        try:
            self._keys_file.parent.mkdir(mode=0o700, exist_ok=True)
            (written := self._keys_file.with_suffix(".new")).write_text(json.dumps(keys))
            written.replace(self._keys_file)
        except OSError as error:
            raise InferenceError(
                f"Cannot store the worker's keys: {error.strerror}. Make room, or set TMPDIR."
            ) from None
        self._keys = keys

    def ask_to_stop(self) -> None:
        self._engine.terminate()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group that has died
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._engine.kill()  # in case it has left the group
        self._engine.communicate()
        self._guard.communicate()
        shutil.rmtree(self._keys_file.parent, ignore_errors=True)
