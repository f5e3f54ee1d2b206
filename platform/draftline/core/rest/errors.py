"""The status, code and message with which a route answers each kind of error."""

from typing import Any

from django.db import InterfaceError, InternalError, OperationalError
from django.http import Http404
from rest_framework import exceptions
from rest_framework.response import Response

from draftline.core.errors import DraftlineError, database_unavailable, forbidden, not_found, openai_envelope
from draftline_billing.errors import BillingError
from draftline_billing.promos.promo_codes import TooManyGuesses

_CODES = {403: "permission_denied", 404: "not_found", 405: "method_not_allowed"}
# By a BillingError's code: its status, if that is not 400, and the field that it is about.
_STATUSES = {
    **dict.fromkeys(["promo_exists", "idempotency_conflict", "grant_ended", "already_refunded"], 409),
    **dict.fromkeys(["invoice_closed", "payment_recorded", "already_reversed", "paid_through_stripe"], 409),
    **{"rate_limit_exceeded": 429, "stripe_refused": 502, "stripe_unavailable": 503},
}
_FIELDS = {
    **{"invalid_promo": "code", "promo_exists": "code", "invalid_window": "ends_at", "invalid_expiry": "expires_at"},
    **{f"invalid_{name}": name for name in ("amount", "threshold", "monthly_ceiling")},
}


def handle_error(exception: Exception, context: dict[str, Any]) -> Response | None:
    """Answer any error of a route in the envelope that OpenAI's SDKs read."""
    error = _as_ours(exception)
    return Response(openai_envelope(error), error.status, headers=error.headers) if error else None


def _as_ours(exception: Exception) -> DraftlineError | None:
    match exception:
        case DraftlineError():
            return exception
        case TooManyGuesses():
            headers = {"retry-after": str(exception.retry_after_seconds)}
            return DraftlineError(exception.message, status=429, code=exception.code, headers=headers)
        case BillingError(code=code):
            return DraftlineError(
                exception.message, status=_STATUSES.get(code, 400), code=code, param=_FIELDS.get(code)
            )
        case Http404():
            return not_found("Your organisation has no such object.")
        case exceptions.ValidationError(detail=dict(details)):
            field, messages = next(iter(details.items()))
            return DraftlineError(f"Invalid `{field}`: {' '.join(map(str, messages))}", param=str(field))
        case exceptions.NotAuthenticated():
            message = "Sign in, or send a management token. An API key calls models, and cannot manage an organisation."
            return forbidden(message)
        case exceptions.APIException(status_code=status):
            return DraftlineError(str(exception.detail), status=status, code=_CODES.get(status, "invalid_request"))
        case OperationalError() | InterfaceError() | InternalError():
            return database_unavailable()
    return None
