"""The control plane's one error type, its common cases, and the JSON envelopes that carry it."""

from collections.abc import Mapping


class DraftlineError(Exception):
    """A refusal or a failure that a person can act on. Each wire format, page and command renders it."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 400,
        code: str = "invalid_request",
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.param = param
        self.headers = headers or {}


class ContextExceeded(DraftlineError):
    """A prompt that leaves no room for an answer.

    Coding agents start compacting on each vendor's wording of this error, so no other error may borrow it.
    """

    def __init__(self, context_length: int, prompt_tokens: int | None) -> None:
        size = "more" if prompt_tokens is None else f"{prompt_tokens} tokens"
        super().__init__(
            f"This model's maximum context length is {context_length} tokens. However, your messages resulted in "
            f"{size}, which leaves no room to answer. Please reduce the length of the messages.",
            code="context_length_exceeded",
            param="messages",
        )
        self.context_length = context_length
        self.prompt_tokens = prompt_tokens


def not_found(message: str, param: str | None = None) -> DraftlineError:
    return DraftlineError(message, status=404, code="not_found", param=param)


def forbidden(message: str, param: str | None = None) -> DraftlineError:
    return DraftlineError(message, status=403, code="permission_denied", param=param)


def conflict(message: str, param: str | None = None, code: str = "conflict") -> DraftlineError:
    return DraftlineError(message, status=409, code=code, param=param)


def unsupported(param: str, message: str) -> DraftlineError:
    return DraftlineError(message, code="unsupported_parameter", param=param)


def unavailable(cause: str, *, retry_after_seconds: int = 2) -> DraftlineError:
    return DraftlineError(
        f"{cause} You were not charged. Try again in a moment.",
        status=503,
        code="overloaded",
        headers={"retry-after": str(retry_after_seconds)},
    )


def database_unavailable() -> DraftlineError:
    return unavailable("The service cannot reach its database.")


def model_not_found(name: str) -> DraftlineError:
    return DraftlineError(
        f"There is no model named {name[:100]!r}. GET /v1/models lists the models on offer.",
        status=404,
        code="model_not_found",
        param="model",
    )


_OPENAI_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


def openai_envelope(error: DraftlineError) -> dict[str, object]:
    """The envelope of every JSON route that has no format of its own."""
    kind = _OPENAI_TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def anthropic_envelope(error: DraftlineError) -> dict[str, object]:
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = error.message
    if isinstance(error, ContextExceeded):
        # The longest prompt leaves room for one token.
        size = error.prompt_tokens or f"at least {error.context_length}"
        message = f"prompt is too long: {size} tokens > {error.context_length - 1} maximum"
    return {"type": "error", "error": {"type": kind, "message": message, "param": error.param, "code": error.code}}
