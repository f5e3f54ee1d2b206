"""Tools in the Hermes form, written into the conversation for a chat template that does not know it."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from draftline_inference import exact_json
from draftline_inference.chat_template import ChatTemplate, Message
from draftline_inference.engine.markup import OPEN_CALL

OPEN, CLOSE = OPEN_CALL, "</tool_call>"
# A call is OPEN, BEFORE_NAME, the name, BEFORE_ARGUMENTS, the arguments, AFTER_ARGUMENTS.
BEFORE_NAME, BEFORE_ARGUMENTS, AFTER_ARGUMENTS = '\n{"name": ', ', "arguments": ', "}\n" + CLOSE


def knows_hermes(template: ChatTemplate) -> bool:
    """A template that teaches another form of call is no use: those calls would reach the client as text."""
    return "tools" in template.variables and OPEN in template.source


def with_tools_as_text(messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> list[Message]:
    written: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{message['content']}\n</tool_response>" for message in run)
            written.append(Message(role="user", content="\n".join(results)))
        else:
            written += map(_with_calls_as_text, run)
    if tools:
        own = written.pop(0)["content"] + "\n\n" if written[0]["role"] == "system" else ""
        written.insert(0, Message(role="system", content=own + _instructions(tools)))
    return written


def _with_calls_as_text(message: Message) -> Message:
    message = message.copy()
    functions = [call["function"] for call in message.pop("tool_calls", [])]
    calls = [_call(exact_json.dumps(each["name"]), exact_json.dumps(each["arguments"])) for each in functions]
    message["content"] = "\n".join(filter(None, [message["content"], *calls]))
    return message


def _instructions(tools: Sequence[dict[str, Any]]) -> str:
    listed = "\n".join(map(exact_json.dumps, tools))
    return (
        f"You can call these functions:\n<tools>\n{listed}\n</tools>\n\n"
        f"To call one, answer with its name and its arguments as JSON:\n{_call('<name>', '<arguments>')}"
    )


def _call(name: str, arguments: str) -> str:
    return OPEN + BEFORE_NAME + name + BEFORE_ARGUMENTS + arguments + AFTER_ARGUMENTS
