"""Measures the share of valid tool calls. `required` tests the engine's grammar, and `auto` its template and parser."""

import asyncio
from collections import Counter
from itertools import cycle, islice
from typing import Literal

import msgspec
from msgspec.structs import replace

from draftline.ops.pool_check.report import ToolCallResults
from draftline.ops.pool_check.timed_client import TimedAnswer, TimedClient
from draftline.protocol.types import Message, Text, Tool, Toolbox

_MAX_TOKENS = 400
_AT_ONCE = 4


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Weather(_Arguments):
    city: str
    unit: Literal["celsius", "fahrenheit"]


class _Conversion(_Arguments):
    amount: float
    source: Literal["USD", "EUR", "JPY"]
    target: Literal["USD", "EUR", "JPY"]


class _Reading(_Arguments):
    path: str
    first_line: int
    last_line: int


class _Invitation(_Arguments):
    title: str
    guests: list[str]
    is_online: bool


_SHAPES = {"get_weather": _Weather, "convert_money": _Conversion, "read_file": _Reading, "invite": _Invitation}
_DESCRIPTIONS = ("Today's weather in a city.", "Convert at today's rate.", "Read lines of a file.", "Set up a meeting.")
_TOOLS = [
    Tool(name, about, msgspec.json.schema_components([shape])[1][shape.__name__] | {"title": name})
    for (name, shape), about in zip(_SHAPES.items(), _DESCRIPTIONS, strict=True)
]
_PROMPTS = (
    "How warm is it in Lisbon right now, in Celsius?",
    "Convert 250 US dollars to yen at today's rate.",
    "Show me lines 10 to 40 of src/app.py.",
    'Set up an online meeting called "Budget review" with ana@example.com and raj@example.com.',
    "Look up the weather in São Paulo. I think in Fahrenheit.",
    "What are 19.99 euros worth in US dollars today?",
    'Read the first 5 lines of "notes/to do.md".',
    'Invite kim@example.com to "Lunch", in person.',
)


async def measure(client: TimedClient, choice: Literal["auto", "required"], count: int) -> ToolCallResults:
    turns = asyncio.Semaphore(_AT_ONCE)
    # vLLM holds arguments to their schema only in a strict tool.
    tools = [replace(tool, strict=True) for tool in _TOOLS] if choice == "required" else _TOOLS

    async def fault_in_one(prompt: str) -> str:
        async with turns:
            return _fault(await client.ask([Message("user", (Text(prompt),))], _MAX_TOKENS, Toolbox(tools, choice)))

    faults = await asyncio.gather(*map(fault_in_one, islice(cycle(_PROMPTS), count)))
    return ToolCallResults(choice, count, dict(Counter(filter(None, faults)).most_common()))


def _fault(answer: TimedAnswer) -> str:
    if answer.error:
        return answer.error
    if not answer.calls:
        return "It made no call."
    if answer.finish_reason == "length":
        return f"It was cut off at {_MAX_TOKENS} tokens."
    for name, arguments in answer.calls.values():
        if name not in _SHAPES:
            return "It called a tool that does not exist."
        try:
            msgspec.json.decode(arguments, type=_SHAPES[name])
        except msgspec.ValidationError:
            return "Its arguments do not fit the schema."
        except msgspec.DecodeError:
            return "Its arguments are not JSON."
    return ""
