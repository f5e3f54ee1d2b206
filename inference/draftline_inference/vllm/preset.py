"""Finding and reading presets. Each is one TOML file that says how vLLM serves one model."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec
from msgspec import Meta

from draftline_inference.checkpoints.kinds import Kind
from draftline_inference.core.errors import InferenceError, first_line

SHIPPED = Path(__file__).parent / "presets"

Count = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Share = Annotated[float, Meta(ge=0, le=1)]


class SamplingDefaults(msgspec.Struct, frozen=True, kw_only=True):
    """A model's sampling defaults. They start as vLLM's neutral ones, so that what is published is all that applies."""

    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None
    min_p: Share | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=10)] | None = None


class ThinkingSettings(msgspec.Struct, frozen=True, kw_only=True):
    switch: Annotated[str, Meta(pattern=r"\A([A-Za-z_]\w*)?\Z", max_length=50)] = ""
    efforts: tuple[Literal["minimal", "low", "medium", "high", "xhigh", "max"], ...] = ()


class Parallelism(msgspec.Struct, frozen=True, kw_only=True):
    tensor: Count = 1
    pipeline: Count = 1
    data: Count = 1


class Parsers(msgspec.Struct, frozen=True, kw_only=True):
    reasoning: Text | None = None
    tools: Text | None = None


class SpeculationSettings(msgspec.Struct, frozen=True, kw_only=True):
    method: Text = "dflash"
    drafter: Text | None = None
    draft_tokens: Count | None = None  # None is all that the drafter's block holds
    # From this many running requests on, draft this many tokens.
    under_load: tuple[tuple[Annotated[int, Meta(ge=2)], Annotated[int, Meta(ge=0)]], ...] = ()


class Preset(msgspec.Struct, frozen=True, kw_only=True):
    model: Text
    kind: Kind = "generation"
    dimensions: Count | None = None  # of an embedding
    image_tokens: Annotated[int, Meta(ge=0)] = 0  # the most that one image of 2,048 pixels a side takes
    hardware: str = ""
    quantization: Annotated[str, Meta(max_length=50)] = ""
    gpus: Count = 1
    context_length: Annotated[int, Meta(ge=2)] | None = None
    max_concurrency: Count = 32
    chat_template: Text | None = None  # a file, from the preset's own folder
    parallelism: Parallelism = Parallelism()
    parsers: Parsers = Parsers()
    sampling: SamplingDefaults = SamplingDefaults()
    thinking: ThinkingSettings = ThinkingSettings()
    speculation: SpeculationSettings | None = None
    vllm: dict[str, Any] = {}
    environment: dict[str, str] = {}


_ONLY_FOR = {
    "dimensions": "embedding",
    **dict.fromkeys(("image_tokens", "parsers", "sampling", "thinking", "speculation"), "generation"),
}


def files() -> dict[str, Path]:
    """Each preset by name. An admin's own takes the place of a shipped one with its name."""
    folders = [SHIPPED]
    if own := os.environ.get("DRAFTLINE_PRESETS_DIR"):
        folders.append(Path(own).expanduser())
        if not folders[-1].is_dir():
            raise InferenceError(f"DRAFTLINE_PRESETS_DIR is {own}, which is not a folder. Correct it, or unset it.")
    found = {path.stem.lower(): path for folder in folders for path in folder.glob("[!.]*.toml")}
    return dict(sorted(found.items()))


def find(name_or_file: str) -> Path:
    if name_or_file.lower().endswith(".toml") or Path(name_or_file).expanduser().is_file():
        return Path(name_or_file).expanduser()
    known = files()
    if name_or_file.lower() not in known:
        raise InferenceError(f"There is no preset {name_or_file}. {_suggest(name_or_file, known)}")
    return known[name_or_file.lower()]


def choose(name_or_file: str) -> tuple[str, Preset]:
    """The preset that --preset names, with the name that its model is served under."""
    path = find(name_or_file)
    return name_of(path), load(path)


def name_of(path: Path) -> str:
    """The file's name, as a name that a model can have."""
    return re.sub(r"[^a-z0-9._-]+", "-", path.stem.lower()).strip("._-")[:90] or "model"


def load(path: Path) -> Preset:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InferenceError(f"Cannot read the preset {path}: {error.strerror}. Check --preset.") from None
    except ValueError as error:
        raise InferenceError(f"The preset {path} is not TOML in UTF-8: {first_line(error)}. Correct it.") from None
    try:
        _check_keys(table, Preset, "")
        preset = msgspec.convert(table, Preset)
        _check_agreement(preset)
        if preset.chat_template:
            if not (template := path.parent.absolute() / Path(preset.chat_template).expanduser()).is_file():
                raise InferenceError(f"its chat_template {template} is not a file. Correct it.")
            preset = msgspec.structs.replace(preset, chat_template=str(template))
    except msgspec.ValidationError as error:
        raise InferenceError(f"The preset {path}: {str(error).replace('`$.', '`')}. Correct it.") from None
    except InferenceError as error:
        raise InferenceError(f"The preset {path}: {error}") from None
    return preset


def _check_keys(table: Mapping[str, Any], struct: type, prefix: str) -> None:
    fields = get_type_hints(struct)
    for key, value in table.items():
        if key not in fields:
            if prefix and key in Preset.__struct_fields__:  # TOML files a key under the last heading above it
                raise InferenceError(f"{key} is under [{prefix[:-1]}]. Move it above the first heading.")
            raise InferenceError(f"{prefix}{key} is not a setting. {_suggest(key, fields)}")
        for kind in (fields[key], *get_args(fields[key])):
            if isinstance(value, dict) and hasattr(kind, "__struct_fields__"):
                _check_keys(value, kind, f"{key}.")


def _check_agreement(preset: Preset) -> None:
    used = preset.parallelism.tensor * preset.parallelism.pipeline * preset.parallelism.data
    if used != preset.gpus:
        raise InferenceError(f"gpus is {preset.gpus}, but [parallelism] uses {used}. Make them agree.")
    plain = Preset(model=preset.model)
    for name, kind in _ONLY_FOR.items():
        if preset.kind != kind and getattr(preset, name) != getattr(plain, name):
            raise InferenceError(f"{name} is for the kind {kind}, and its kind is {preset.kind}. Change one of them.")
    if speculation := preset.speculation:
        if speculation.method != "dflash" and not speculation.draft_tokens:
            raise InferenceError(f"the method {speculation.method} needs speculation.draft_tokens. Add it.")
        starts, most = [start for start, _ in speculation.under_load], speculation.draft_tokens or math.inf
        if starts != sorted(set(starts)) or any(size > most for _, size in speculation.under_load):
            raise InferenceError(
                "speculation.under_load is out of order, or drafts more than draft_tokens. "
                "Give [requests, tokens] pairs with rising requests, as in [[9, 5], [17, 3]]."
            )


def _suggest(typed: str, known: Iterable[str]) -> str:
    if nearest := difflib.get_close_matches(typed.lower(), list(known), n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}."
