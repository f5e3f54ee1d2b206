"""Errors as the worker's clients see them."""

import re
from typing import Any

import msgspec


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def __reduce__(self) -> tuple[Any, ...]:
        return ApiError, (self.status, self.code, str(self), self.param)

    def envelope(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def invalid(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param)


def unsupported(what: str, param: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"This worker does not support {what}. Leave it out.", param)


def not_valid(error: msgspec.ValidationError) -> ApiError:
    place = re.search(r"at `\$\.(\w+)", str(error))
    return invalid(f"The request is not valid: {error}.", place[1] if place else None)


def other_model(name: str) -> ApiError:
    return ApiError(404, "model_not_found", f"This worker serves only `{name}`. Ask for that.", "model")


def overloaded() -> ApiError:
    return ApiError(503, "overloaded", "The worker is full or stopping. Try again shortly.")


def too_large() -> ApiError:
    return ApiError(413, "request_too_large", "The request body is over 16 MiB. Send less.")


def too_long(context_length: int, size: str, param: str) -> ApiError:
    message = (
        f"This model's maximum context length is {context_length} tokens. However, your prompt contains {size}, "
        "which leaves no room for an answer. Please reduce the length of the input prompt."
    )
    return ApiError(400, "context_length_exceeded", message, param)
