"""Reading a file of prompts as people save them. `bench engine` and `drafter train` share this reader."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftline_inference.errors import InferenceError
from draftline_inference.tokenizer import Message, Tokenizer

_ROLES = {"human": "user", "gpt": "assistant", "developer": "system"} | {
    role: role for role in ("system", "user", "assistant")
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep a byte-order mark at each seam
_SPACE_OR_COMMA = re.compile(r"[\s\ufeff,]*")


@dataclass(frozen=True, slots=True)
class Prompt:
    place: str  # file and line, for messages
    messages: list[Message]


class _BadRowError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


def read_prompts(path: Path) -> list[Prompt]:
    """JSONL or a JSON array (of `messages`, `prompt` or ShareGPT), CSV with a prompt column, or a prompt a line."""
    try:
        rows = _rows(_decode(path.read_bytes()), path.suffix.lower())
        prompts = [Prompt(f"{path}, line {line}", _messages(row, line)) for line, row in rows]
    except OSError as error:
        raise InferenceError(f"Cannot read {path}: {error.strerror}. Check the path given to --prompts.") from None
    except _BadRowError as error:
        raise InferenceError(f"{path}, line {error.line}: {error.problem}.") from None
    if not prompts:
        raise InferenceError(f'{path} holds no prompts. Write one a line, such as {{"prompt": "Hello"}}.')
    return prompts


def encode_prompts(prompts: list[Prompt], tokenizer: Tokenizer, context_length: int, answer: int) -> list[list[int]]:
    """Each prompt's tokens, once it is sure that all leave room for this many tokens of answer."""
    encoded = []
    for prompt in prompts:
        try:
            tokens = tokenizer.encode_chat(prompt.messages)
        except InferenceError as error:
            raise InferenceError(f"{prompt.place}: {error}") from None
        if len(tokens) + answer > context_length:
            raise InferenceError(
                f"{prompt.place}: {len(tokens)} tokens and an answer of {answer} do not fit the context of "
                f"{context_length}. Shorten the prompt, or lower --max-tokens."
            )
        encoded.append(tokens)
    return encoded


def _decode(content: bytes) -> str:
    marked = (encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    try:
        text = content.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _BadRowError(content.count(b"\n", 0, error.start) + 1, "this is not UTF-8. Save it as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise _BadRowError(text.count("\n", 0, text.index("\0")) + 1, "this is not text. Save it as UTF-8")
    return text


def _rows(text: str, suffix: str) -> Iterator[tuple[int, Any]]:
    if suffix in (".csv", ".tsv"):
        return _csv_rows(text)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', text):
        return _json_rows(text)
    return ((line, row.strip()) for line, row in enumerate(text.split("\n"), 1) if row.strip())


def _json_rows(text: str) -> Iterator[tuple[int, Any]]:
    """The values of one array, or values that follow one another, each with the line that it starts on."""
    in_array = text.lstrip().startswith("[")
    gap = _SPACE_OR_COMMA if in_array else _SPACE
    decoder, line, counted = json.JSONDecoder(), 1, 0
    end = text.index("[") + 1 if in_array else 0
    while True:
        start = match.end() if (match := gap.match(text, end)) else end
        line, counted = line + text.count("\n", counted, start), start
        if in_array and start == len(text):
            raise _BadRowError(line, "the JSON array is never closed. Add the missing rows and the ]")
        if start == len(text) or (in_array and text[start] == "]" and not text[start + 1 :].strip()):
            return
        try:
            row, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _BadRowError(line, f"this row is not valid JSON ({error.msg}). Correct or remove it") from None
        except RecursionError:
            raise _BadRowError(line, "this row is nested too deeply. Correct or remove it") from None
        yield line, row


def _csv_rows(text: str) -> Iterator[tuple[int, Any]]:
    for delimiter in ",;\t|":
        rows = _cells(text, delimiter)
        # A spreadsheet may put a title or a separator hint above the header.
        header = next((cells for _, cells in rows if "prompt" in map(_key, cells)), None)
        if header is None:
            continue
        column = [_key(cell) for cell in header].index("prompt")
        for line, cells in rows:
            if len(cells) <= column or any(cells[len(header) :]):
                raise _BadRowError(line, f"{len(cells)} cells under {len(header)} headings. Quote the prompt")
            if cells != header:
                yield line, cells[column].strip()
        return
    raise _BadRowError(1, "no column is headed `prompt`. Add that heading")


def _cells(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadRowError(line, f"this row is not valid CSV ({error}). Correct or remove it") from None


def _key(name: str) -> str:
    return name.strip().lower()


def _messages(row: Any, line: int) -> list[Message]:
    match row:
        case {"messages": list(turns)} | {"conversations": list(turns)}:
            messages = [_message(turn, line) for turn in turns]
        case str(text) | {"prompt": str(text)}:
            messages = [_message({"role": "user", "content": text}, line)]
        case _:
            raise _BadRowError(line, "this row has no `messages` list and no `prompt` string. Add one")
    # A recorded answer is dropped, because the target writes its own.
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] == "user" and message["content"].strip() for message in messages):
        raise _BadRowError(line, "the prompt is empty. Fill it in or remove the row")
    return messages


def _message(turn: Any, line: int) -> Message:
    match turn:
        case {"role": str(role), "content": content} | {"from": str(role), "value": content} if _key(role) in _ROLES:
            if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
                content = "\n".join(str(part["text"]) for part in content)
            if isinstance(content, str) and not re.search("[\ud800-\udfff]", content):
                return Message(role=_ROLES[_key(role)], content=content)
    raise _BadRowError(line, "a message needs a `role` (system, user or assistant) and text as its `content`")
