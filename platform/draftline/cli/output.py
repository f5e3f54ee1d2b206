from typing import Any

from draftline.core import json_codec


def report(as_json: bool, data: dict[str, Any], sentence: str) -> None:
    print(json_codec.encode(data).decode() if as_json else sentence)
