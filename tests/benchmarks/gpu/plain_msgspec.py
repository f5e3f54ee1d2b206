"""What the engine uses of msgspec, on dataclasses. It validates nothing: the check reads only files that it wrote."""

import dataclasses
from json import dumps, loads
from types import SimpleNamespace, UnionType
from typing import Union, get_args, get_origin


class DecodeError(ValueError):
    pass


class ValidationError(DecodeError):
    pass


class Meta:
    def __init__(self, **_):
        pass


class Struct:
    def __init_subclass__(cls, frozen=False, kw_only=False, omit_defaults=False):
        dataclasses.dataclass(cls, frozen=frozen, kw_only=kw_only)


def field(name):
    return dataclasses.field(metadata={"name": name})


def convert(value, kind):
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType) and isinstance(value, dict | list):
        return convert(value, next(part for part in parts if get_origin(part) or dataclasses.is_dataclass(part)))
    if origin in (list, tuple):
        return origin(convert(each, parts[0]) for each in value)
    if dataclasses.is_dataclass(kind):
        return kind(**{each.name: convert(value[key], each.type) for key, each in _fields(kind) if key in value})
    return value


def to_builtins(value, builtin_types=()):
    if isinstance(value, list):
        return [to_builtins(each) for each in value]
    if dataclasses.is_dataclass(value):
        return {key: to_builtins(getattr(value, each.name)) for key, each in _fields(value)}
    return value


def _fields(struct):
    return [(each.metadata.get("name", each.name), each) for each in dataclasses.fields(struct)]


structs = SimpleNamespace(replace=dataclasses.replace)
json = SimpleNamespace(
    Decoder=lambda _, float_hook: SimpleNamespace(decode=lambda content: loads(content, parse_float=float_hook)),
    decode=lambda content, type=None: convert(loads(content), type),
    encode=lambda value: dumps(to_builtins(value)).encode(),
    format=lambda content: content,
)
