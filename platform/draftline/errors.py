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
