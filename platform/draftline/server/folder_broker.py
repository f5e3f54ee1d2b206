"""Kombu's broker in a folder, for a site with no Redis.

Kombu writes a message in place, and a worker that reads one half written dies. Here each is renamed into place.
"""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.exceptions import ChannelError
from kombu.transport import filesystem
from kombu.utils.json import dumps


class _Channel(filesystem.Channel):
    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out, f"{time.monotonic_ns()}_{uuid.uuid4()}")
        try:
            draft.write_text(dumps(message))
            draft.rename(f"{draft}.{queue}.msg")
        except OSError as error:
            raise ChannelError(f"Cannot write {draft}") from error


class Transport(filesystem.Transport):
    Channel = _Channel

    @property
    def default_connection_params(self) -> dict[str, Any]:
        return {}  # Kombu's default has a host, and it warns at each start that none was given
