"""Server-sent events that have names, as Responses and Anthropic's Messages send them."""

from typing import Any

from draftline.core import json_codec


def named_event(name: str, /, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), json_codec.encode({"type": name, **fields}))
