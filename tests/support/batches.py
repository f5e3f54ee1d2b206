"""Makes and follows batches through the `openai` SDK, as a program does."""

import json
from decimal import Decimal

CHAT = "/v1/chat/completions"
ENDINGS = ("completed", "failed", "expired", "cancelled")


def line(custom_id, url=CHAT, **body):
    """To the scripted worker, a chat has six tokens in."""
    said = {"messages": [{"role": "user", "content": str(custom_id)}]} if url == CHAT else {}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": "tiny", **said, **body}}


def chats(count, prefix="line", **body):
    return [line(f"{prefix}-{number}", **body) for number in range(count)]


def jsonl(lines):
    return "".join((each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)) + "\n" for each in lines)


def submit(client, content, endpoint=CHAT, **options):
    """`content` is a file's bytes, or its lines."""
    content = content if isinstance(content, bytes) else jsonl(content).encode()
    file = client.files.create(file=("requests.jsonl", content), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options)


def results(client, file_id):
    text = client.files.content(file_id).text if file_id else ""
    return [json.loads(each, parse_float=Decimal) for each in text.splitlines()]
