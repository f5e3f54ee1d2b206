"""A child's standard error, passed on to ours and its end remembered, so that staff can be told why it died."""

import os
import re
import threading
from contextlib import suppress

_KEPT_BYTES = 1 << 16  # vLLM follows the cause with several long tracebacks
_MOST_CHARACTERS = 400
# Our own line, argparse's and pydantic's, and then any Python error.
_CAUSE = re.compile(r"(?:^draftline: |: error: |  Value error, )(.+)|\b(\w+(?:Error|Exception): .+)", re.MULTILINE)


class LastWords:
    def __init__(self) -> None:
        reading, writing = os.pipe()
        self.pipe = os.fdopen(writing, "wb")  # give it to the child, then close it
        self._end = b""
        self._thread = threading.Thread(target=self._pass_on, args=[reading], name="last words", daemon=True)
        self._thread.start()

    def read(self) -> str:
        """Of a child that has ended: its last error, or else its last line."""
        self._thread.join(1)  # its own children may keep the pipe open
        text = self._end.decode(errors="replace").strip()
        causes = [worded or python for worded, python in _CAUSE.findall(text)]
        own_words = [cause for cause in causes if " above" not in cause]  # and not "see the cause above"
        return (own_words or causes or text.splitlines() or [""])[-1].strip()[:_MOST_CHARACTERS]

    def _pass_on(self, reading: int) -> None:
        while data := os.read(reading, _KEPT_BYTES):
            self._end = (self._end + data)[-_KEPT_BYTES:]
            with suppress(OSError):
                os.write(2, data)
        os.close(reading)
