"""Reading a file of prompts into conversations."""

import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from draftline_inference.core.errors import InferenceError
from draftline_inference.prompts.rows import BadRowError, read_rows
from draftline_inference.text.chat_template import Message

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "function_call"), "assistant"),
    **{"human": "user", "developer": "system", "observation": "tool"},
}
# What else of a request shapes its prompt or its greedy answer.
_RAW_FIELDS = ("response_format", "thinking_token_budget")
_FIELDS = (
    *_RAW_FIELDS,
    *("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs", "reasoning_effort", "enable_thinking"),
)
_MESSAGE_FIELDS: Final = ("name", "tool_call_id", "reasoning", "reasoning_content")  # a chat template may show these


@dataclass(frozen=True, slots=True)
class Prompt:
    place: str  # file and line, for messages
    messages: list[Message]  # none for a plain completion
    fields: dict[str, Any] = field(default_factory=dict)  # the rest of its request, in OpenAI's format


def read_prompts(path: Path, *, skips_bad_rows: bool = False) -> list[Prompt]:
    """Read JSONL or a JSON array (of `messages`, `prompt` or ShareGPT), CSV with a prompt column, or plain lines."""
    prompts = []
    try:
        for line, row in read_rows(path.read_bytes(), path.suffix.lower()):
            with suppress(BadRowError) if skips_bad_rows else nullcontext():
                prompts.append(_prompt(f"{path}, line {line}", row, line))
    except OSError as error:
        raise InferenceError(f"Cannot read {path}: {error.strerror}. Check the path given to --prompts.") from None
    except BadRowError as error:
        raise InferenceError(f"{path}, line {error.line}: {error.problem}.") from None
    if not prompts:
        raise InferenceError(f'{path} holds no prompts. Write one a line, such as {{"prompt": "Hello"}}.')
    return prompts


def _prompt(place: str, row: Any, line: int) -> Prompt:
    match row:
        case BadRowError():
            raise row
        case {"prompt": str() | [int(), *_] as raw, "raw": True} if raw:  # text or token ids
            if row.get("system"):
                raise BadRowError(line, "a `raw` prompt has no chat template to put `system` in. Remove one of them")
            return Prompt(place, [], {"prompt": raw} | {name: row[name] for name in _RAW_FIELDS if row.get(name)})
    fields = {name: row[name] for name in _FIELDS if row.get(name) is not None} if isinstance(row, dict) else {}
    if not isinstance(fields.get("tools", []), list):  # ShareGPT sets have a string there, in no one format
        del fields["tools"]
    is_prefilled = isinstance(row, dict) and row.get("continue_final_message") is True
    fields |= {"continue_final_message": True} if is_prefilled else {}
    return Prompt(place, _messages(row, line, keeps_answer=is_prefilled), fields)


def _messages(row: Any, line: int, *, keeps_answer: bool) -> list[Message]:
    match row:
        case {"messages": list(turns)} | {"conversations": list(turns)}:
            messages = [_message(turn, line) for turn in turns]
        case str(text) | {"prompt": str(text)}:
            messages = [_message({"role": "user", "content": text}, line)]
        case _:
            raise BadRowError(line, "this row has no `messages` list and no `prompt` string. Add one")
    if isinstance(row, dict) and row.get("system"):
        messages.insert(0, _message({"role": "system", "content": row["system"]}, line))
    # A recorded answer is dropped, because the target writes its own.
    while messages and messages[-1]["role"] == "assistant" and not keeps_answer:
        messages.pop()
    if not any(message["role"] == "user" and message["content"].strip() for message in messages):
        raise BadRowError(line, "the prompt is empty, or has no user's message. Fill it in or remove the row")
    return messages


def _message(turn: Any, line: int) -> Message:
    message = _role_and_text(turn, line)
    for name in _MESSAGE_FIELDS:
        if isinstance(turn.get(name), str):
            message[name] = turn[name]
    return message


def _role_and_text(turn: Any, line: int) -> Message:
    match turn:
        case {"role": "assistant", "tool_calls": [_, *_] as calls}:
            said = _role_and_text({"role": "assistant", "content": turn.get("content") or ""}, line)
            return Message(role="assistant", content=said["content"], tool_calls=list(calls))
        case {"role": str(role), "content": content} | {"from": str(role), "value": content}:
            if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
                content = "\n".join(str(part["text"]) for part in content)
            known = _ROLES.get(role.strip().lower())
            if known and isinstance(content, str) and not re.search("[\ud800-\udfff]", content):
                return Message(role=known, content=content)
    raise BadRowError(line, "a message needs a `role` (system, user, assistant or tool) and text as its `content`")
