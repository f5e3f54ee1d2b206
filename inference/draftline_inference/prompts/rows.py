"""The rows of a prompt file, whatever its form and encoding, each with the line that it starts on."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

csv.field_size_limit(2**31 - 1)  # a prompt can be longer than the default of 128 KiB

_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep a byte-order mark at each seam
_SPACE_OR_COMMA = re.compile(r"[\s\ufeff,]*")
_NEXT_ROW = re.compile(r'\n(?=[{"])|\Z')
_FENCE = "`{3,}|~{3,}"
_FENCED = re.compile(rf"(\s*)({_FENCE})[\w ]*(\n.*\n) *\2\s*", re.DOTALL)
_HEADER_LINES = 50  # a spreadsheet may put a title or a separator hint above the header
_BAD_QUOTES = "a quote in this row is never closed, or text follows it. Double any quote inside a cell"

Rows = Iterator[tuple[int, Any]]


class BadRowError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


def read_rows(content: bytes, suffix: str) -> Rows:
    """Split a file into rows. A broken one comes as a `BadRowError`, which is raised if it hides the next row."""
    text = _unfenced(_decode(content))
    first_cells = [_key(cell).strip('"') for cell in text.lstrip().partition("\n")[0].split("\t")]
    if suffix in (".csv", ".tsv") or (len(first_cells) > 1 and "prompt" in first_cells):  # as Excel saves a .txt
        return _csv_rows(text)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', text):
        return _json_rows(text)
    return ((line, row.strip()) for line, row in enumerate(text.split("\n"), 1) if row.strip())


def _decode(content: bytes) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        raise BadRowError(content.count(b"\n", 0, error.start) + 1, "this is not UTF-8. Save it as UTF-8") from None
    if "\0" in text:
        raise BadRowError(text.count("\n", 0, text.index("\0")) + 1, "this is not text. Save it as UTF-8")
    return text.replace("\n\ufeff", "\n")


def _unfenced(text: str) -> str:
    """Remove a Markdown code fence from round the whole file. Its lines keep their numbers."""
    return fenced[1] + fenced[3] if (fenced := _FENCED.fullmatch(text)) else text


def _json_rows(text: str) -> Rows:
    """The values of one array, or values that follow one another, each with the line that it starts on."""
    in_array = text.lstrip().startswith("[")
    gap = _SPACE_OR_COMMA if in_array else _SPACE
    decoder, line, counted = json.JSONDecoder(), 1, 0
    end = text.index("[") + 1 if in_array else 0
    while True:
        start = match.end() if (match := gap.match(text, end)) else end
        line, counted = line + text.count("\n", counted, start), start
        if in_array and start == len(text):
            raise BadRowError(line, "the JSON array is never closed. Add the missing rows and the ]")
        if start == len(text) or (in_array and text[start] == "]" and not text[start + 1 :].strip()):
            return
        try:
            row, end = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            fault = f"not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else "nested too deeply"
            row = BadRowError(line, f"this row is {fault}. Correct or remove it")
            if in_array:
                raise row from None
            end = next(_NEXT_ROW.finditer(text, start)).end()
        yield line, row


def _csv_rows(text: str) -> Rows:
    # Under a wrong delimiter, the word "prompt" in a later row may pass for a heading.
    found = {delimiter: line for delimiter in ",;\t|" if (line := _header_line(text, delimiter))}
    if not found:
        raise BadRowError(1, "no column is headed `prompt`. Add that heading")
    rows = _cells(text, min(found, key=found.__getitem__))
    header = next(cells for _, cells in rows if _is_header(cells))
    keys = [_key(cell) for cell in header]
    column = keys.index("prompt")
    for line, cells in rows if len(header) > 1 else _lone_cells(text):
        if not cells:
            yield line, BadRowError(line, _BAD_QUOTES)
        elif len(cells) <= column or any(cells[len(header) :]):
            yield line, BadRowError(line, f"{len(cells)} cells under {len(header)} headings. Quote the prompt")
        elif re.fullmatch(_FENCE, cells[0].strip()):
            raise BadRowError(line, "this is a Markdown code fence. Remove the fences, and the text outside them")
        elif cells != header:
            system = dict(zip(keys, cells, strict=False)).get("system", "")
            yield line, {"prompt": cells[column].strip(), "system": system.strip()}


def _header_line(text: str, delimiter: str) -> int | None:
    with suppress(BadRowError):  # good quotes look broken under a wrong delimiter
        for line, cells in takewhile(lambda row: row[0] <= _HEADER_LINES, _cells(text, delimiter)):
            if _is_header(cells):
                return line
    return None


def _lone_cells(text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows under a file's only heading. A comma in them is text, quoted or not."""
    rows = _cells(text, "\0")
    next((cells for _, cells in rows if _is_header(cells)), None)
    return rows


def _cells(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on. One line with muddled quotes has no cells."""
    lines = io.StringIO(text).readlines()
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader = read(lines)
    while (line := reader.line_num + 1) <= len(lines):
        cells, row = next(reader), "".join(lines[line - 1 : reader.line_num])
        try:
            # `reader` accepts malformed quotes, so a strict pass checks the row, allowing spaces after a quote.
            next(read([re.sub('" +', '"', row)], strict=True))
        except csv.Error:  # a prompt may start with a quotation, in a file that quotes no cell
            cells = lines[line - 1].strip("\n").split(delimiter)
            if row.count('"') % 2 or reader.line_num > line:
                raise BadRowError(line, _BAD_QUOTES) from None
            if any(cell.count('"') % 2 or re.fullmatch(r' *"([^"]|"")*" *', cell) for cell in cells):
                cells = []
        if (not cells and row.strip()) or any(cell.strip() for cell in cells):
            yield line, cells


def _is_header(cells: list[str]) -> bool:
    return "prompt" in map(_key, cells)


def _key(name: str) -> str:
    return name.strip().lower()
