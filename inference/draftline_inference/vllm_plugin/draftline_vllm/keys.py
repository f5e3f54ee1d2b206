"""The keys that a worker accepts. The built-in worker follows the same rule."""

import hmac
import json
import os
from pathlib import Path

KEY_VARIABLE = "DRAFTLINE_WORKER_API_KEY"
# It names a JSON list of keys, which the supervisor rewrites when a pool's key is rotated.
FILE_VARIABLE = "DRAFTLINE_WORKER_KEYS_FILE"


def own_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def accepted_keys() -> list[str]:
    if FILE_VARIABLE not in os.environ:
        return [own_key()]
    try:
        return list(json.loads(Path(os.environ[FILE_VARIABLE]).read_bytes()))
    except OSError:
        return []


def is_authorised(authorization: bytes, keys: list[str]) -> bool:
    """Whether the header holds one of the keys. An empty key stands for a worker that has none, and lets anyone in."""
    return any(not key or hmac.compare_digest(authorization, f"Bearer {key}".encode()) for key in keys)
