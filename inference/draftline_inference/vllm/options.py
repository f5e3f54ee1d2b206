"""vLLM's options, from any of its spellings to one table and back, and the options that an admin may not change.

vLLM gets the table and never the admin's own words, so what is checked is what runs.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from draftline_inference.core.errors import InferenceError, first_line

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
EXACT_ACCEPTANCE = ("standard", "block")
_UNPUBLISHED = "vLLM would apply defaults that callers cannot see. State them under [sampling] in a preset."
_PLAIN_HTTP = "A worker serves plain HTTP on its port. Leave it out."
RESERVED = {
    "model": "Name the target in a preset, or with Draftline's own --model.",
    "served-model-name": "Use Draftline's own --name.",
    "host": "Use Draftline's own --host.",
    "port": "Use Draftline's own --port.",
    "api-key": "Anyone on the machine can read a command line. Set DRAFTLINE_WORKER_API_KEY.",
    "hf-token": "Anyone on the machine can read a command line. Set HF_TOKEN.",
    "generation-config": _UNPUBLISHED,
    "override-generation-config": _UNPUBLISHED,
    "spec-model": "Use Draftline's own --drafter.",
    "spec-method": "Use --speculative-config.method.",
    "spec-tokens": "Use --speculative-config.num_speculative_tokens.",
    "config": "Only the arguments after -- can name such a file.",
    **dict.fromkeys(("uds", "grpc", "headless", "ssl-keyfile", "ssl-certfile"), _PLAIN_HTTP),
}
PARALLEL_SIZES = (
    "tensor-parallel-size",
    "pipeline-parallel-size",
    "prefill-context-parallel-size",
    "data-parallel-size",
)
# The launcher reads these. vLLM would take an abbreviation of one, which the launcher would miss.
WATCHED = (
    *RESERVED,
    *PARALLEL_SIZES,
    *("speculative-config", "hf-overrides", "hf-config-path", "revision", "max-num-seqs", "quantization"),
    *("middleware", "logits-processors", "logprobs-mode"),
)


def from_words(words: Sequence[str]) -> Options:
    """Parse a command line, on top of the file that its --config names."""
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
    """Merge two tables, key by key. vLLM itself would drop the whole of a JSON option that is given again."""
    result = {name: value for name, value in below.items() if name not in above}
    for name, value in above.items():
        both_tables = isinstance(value, dict) and isinstance(below.get(name), dict)
        result[name] = merged(below[name], value) if both_tables else value
    return result


def with_item(options: Mapping[str, Any], name: str, item: str) -> Options:
    """Append an item to an option that takes a list."""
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


def check_own(options: Options) -> None:
    for name, value in options.items():
        if name in RESERVED and value is not False:
            raise InferenceError(f"vLLM's --{name} cannot be set here. {RESERVED[name]}")
        if name not in WATCHED and (whole := [each for each in WATCHED if each.startswith(name)]):
            raise InferenceError(f"vLLM's --{name} is an abbreviation. Write it in full, as in --{whole[0]}.")
        if name in ("speculative-config", "hf-overrides") and not isinstance(value, dict):
            raise InferenceError(f"vLLM's --{name} takes one JSON object. Check its quotes.")


def check_raw_logprobs(options: Options) -> None:
    if str(options.get("logprobs-mode")).startswith("processed"):
        raise InferenceError(
            "With --logprobs-mode processed, a seeded request's logprobs would show the plug-in's one token, "
            "and not the model's. Leave it out, or use --no-plugin."
        )


def check_speculation(speculation: Options) -> None:
    acceptance = speculation.get("rejection_sample_method", "standard")
    if acceptance not in EXACT_ACCEPTANCE:
        raise InferenceError(
            f"The rejection_sample_method {acceptance} is not exact: a lossy one changes the model's answers. "
            f"Use {' or '.join(EXACT_ACCEPTANCE)}."
        )
    if speculation.get("method") == "dflash" and not (speculation.get("model") or speculation.get("subfolder")):
        raise InferenceError("The method dflash needs a drafter. Name one in the preset, or with --drafter.")
