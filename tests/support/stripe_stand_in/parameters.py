"""Reads a form as Stripe does, and checks it against `stripe.params`, which is generated from Stripe's description."""

import re
import typing
from functools import cache
from types import UnionType
from typing import Literal, NotRequired, Union, get_args, get_origin
from urllib.parse import parse_qsl

import stripe
from stripe._stripe_object import UntypedStripeObject
from typing_extensions import get_type_hints, is_typeddict


class Refusal(Exception):
    def __init__(self, message, status=400, type="invalid_request_error", **details):
        super().__init__(message)
        self.status, self.error = status, {"message": message, "type": type, **details}


def read(form, shape):
    nested = {}
    for name, value in parse_qsl(form, keep_blank_values=True):
        *parents, last = re.findall(r"[^\[\]]+", name)
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = value
    return _typed(nested, shape, "")


@cache
def _fields(shape):
    # Hints name these without their module having imported them.
    unimported = vars(typing) | {"UntypedStripeObject": UntypedStripeObject, "StripeContext": stripe.StripeContext}
    hints = get_type_hints(shape, localns=unimported, include_extras=True)
    # These are the SDK's own options, which it sends as headers.
    return {name: hint for name, hint in hints.items() if name not in stripe.RequestOptions.__annotations__}


def _typed(value, shape, path):
    origin, arguments = get_origin(shape), get_args(shape)
    if origin is NotRequired:
        return _typed(value, arguments[0], path)
    if origin in (Union, UnionType):
        # `Literal[...] | str` leaves room for values yet to come. Only today's are taken.
        listed = any(get_origin(each) is Literal and get_args(each) != ("",) for each in arguments)
        for choice in arguments:
            try:
                if not (listed and choice is str):
                    return _typed(value, choice, path)
            except Refusal:
                continue
    elif isinstance(value, dict):
        if is_typeddict(shape):
            return _typed_fields(value, _fields(shape), path)
        if origin is list and all(map(str.isdigit, value)):
            return [_typed(each, arguments[0], f"{path}[{index}]") for index, each in value.items()]
        if origin is dict:
            return {name: _typed(each, arguments[1], f"{path}[{name}]") for name, each in value.items()}
    elif (shape is str and value) or (origin is Literal and value in arguments):
        return value
    elif shape is int and value.removeprefix("-").isdigit():
        return int(value)
    elif shape is bool and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise Refusal(f"Invalid value for {path}: {value!r}", code="parameter_invalid", param=path)


def _typed_fields(value, fields, path):
    for name in value.keys() - fields.keys():
        raise Refusal(f"Received unknown parameter: {path}[{name}]", code="parameter_unknown")
    for name in fields.keys() - value.keys():
        if get_origin(fields[name]) is not NotRequired:
            raise Refusal(f"Missing required param: {path}[{name}]", code="parameter_missing")
    return {name: _typed(each, fields[name], f"{path}[{name}]") for name, each in value.items()}
