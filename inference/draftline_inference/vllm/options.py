"""vLLM's options, from any of its spellings to one table and back.

vLLM gets the table and never the admin's own words, so what is checked is what runs.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from draftline_inference.errors import InferenceError, first_line

# By name, without the dashes. A bool is a switch, a list is several words, and a dict is one word of JSON.
Options = dict[str, Any]

SHORT = {
    "-sc": "speculative-config",
    "-tp": "tensor-parallel-size",
    "-pp": "pipeline-parallel-size",
    "-dp": "data-parallel-size",
    "-dpl": "data-parallel-size-local",
    "-pcp": "prefill-context-parallel-size",
    "-dcp": "decode-context-parallel-size",
    "-ep": "enable-expert-parallel",
    "-q": "quantization",
    "-cc": "compilation-config",
    "-ac": "attention-config",
    "-asc": "api-server-count",
}
# These switches have no --no- form.
ONE_WAY = ("disable-log-stats", "aggregate-engine-logging", "headless", "grpc")
REPEATED = "middleware"  # the one option that takes a list as one flag for each item

_FLAG = re.compile(r"--?[A-Za-z]")


def from_words(words: Sequence[str]) -> Options:
    """A command line, on top of the file that its --config names."""
    groups: list[list[str]] = []
    for word in words:
        if _FLAG.match(word):
            groups.append(re.sub(r"\A-O=?(?=.)", "-O=", word).split("=", 1))
        elif groups:
            groups[-1].append(word)
        else:
            raise InferenceError(f"{word!r} belongs to no option. vLLM's arguments follow --, as in -- --seed 1.")
    options: Options = {}
    so_far: dict[str, list[str]] = {}
    for flag, *values in groups:
        spelled = _long(flag)
        if spelled == REPEATED or spelled.endswith("+"):  # each use adds to a list
            values = so_far[spelled] = [*so_far.get(spelled, ()), *values]
            values = values if spelled == REPEATED else [",".join(values)]
        options = merged(options, _option(spelled, values[0] if len(values) == 1 else values or True))
    return merged(_from_file(options.pop("config")), options) if "config" in options else options


def from_table(table: Mapping[Any, Any]) -> Options:
    """A preset's [vllm] table, or the content of a --config file."""
    options: Options = {}
    for key, value in table.items():
        options = merged(options, _option(str(key).lstrip("-"), value))
    return options


def merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> Options:
    """Unlike vLLM, which would drop the whole of a JSON option, this changes only the keys that are named."""
    result = {name: value for name, value in below.items() if name not in above}
    for name, value in above.items():
        both_tables = isinstance(value, dict) and isinstance(below.get(name), dict)
        result[name] = merged(below[name], value) if both_tables else value
    return result


def with_item(options: Mapping[str, Any], name: str, item: str) -> Options:
    """One more at the end of an option that takes a list."""
    given = options.get(name) or []
    return {**options, name: [*(given if isinstance(given, list) else [given]), item]}


def to_words(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if value is False:
            words += [] if name in ONE_WAY else [f"--no-{name}"]
        elif value is True:
            words.append(f"--{name}")
        elif name == REPEATED and isinstance(value, list):
            words += [word for each in value for word in (f"--{name}", str(each))]
        elif value is not None and value != []:
            words += [f"--{name}", *map(_word, value if isinstance(value, list) else [value])]
    return words


def _word(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=str) if isinstance(value, dict) else str(value)


def _long(flag: str) -> str:
    if flag.startswith("--"):
        return flag[2:]
    short, dot, keys = flag.partition(".")
    if name := {**SHORT, "-O": "optimization-level"}.get(short):
        return name + dot + keys
    raise InferenceError(f"Write vLLM's {short} in its long form, which starts with two dashes.")


def _option(spelled: str, value: Any) -> Options:
    name, *keys = spelled.removesuffix("+").split(".")
    name = name.replace("_", "-")
    if name.startswith("no-") and value is True:
        return {name.removeprefix("no-"): False}
    if isinstance(value, str):
        value = value.split(",") if spelled.endswith("+") else _parsed(spelled, value, is_nested=bool(keys))
    for key in reversed(keys):
        value = {key: value}
    if name == "speculative-config" and isinstance(value, dict):  # vLLM takes dashes in these keys too
        value = {str(key).replace("-", "_"): each for key, each in value.items()}
    return {name: value}


def _parsed(spelled: str, text: str, is_nested: bool) -> Any:
    # A chat template can start with a brace too.
    is_object = text.lstrip().startswith("{") and not spelled.endswith("template")
    if is_nested and (size := re.fullmatch(r"(\d+(?:\.\d+)?)([kmgtKMGT])", text)):
        return int(float(size[1]) * (1024 if size[2].isupper() else 1000) ** ("kmgt".index(size[2].lower()) + 1))
    try:
        return json.loads(text) if is_object or is_nested else text
    except ValueError as error:
        if is_object:
            raise InferenceError(f"vLLM's --{spelled} is not JSON: {first_line(error)}. Check its quotes.") from None
        return text


def _from_file(name: Any) -> Options:
    try:
        table = yaml.safe_load(Path(str(name)).expanduser().read_bytes())
    except OSError as error:
        raise InferenceError(f"Cannot read vLLM's --config {name}: {error.strerror}. Name a YAML file.") from None
    except yaml.YAMLError as error:
        raise InferenceError(f"vLLM's --config {name} is not YAML: {first_line(error)}. Correct it.") from None
    if not isinstance(table, dict):
        raise InferenceError(f"vLLM's --config {name} holds no options. Write lines like `max-model-len: 32768`.")
    return from_table(table)
