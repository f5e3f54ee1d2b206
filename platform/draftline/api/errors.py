"""Every error of these routes leaves in one envelope, the one that OpenAI's SDKs read."""

import re
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import Http404, HttpRequest, JsonResponse
from django.urls import resolve
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions
from rest_framework.response import Response

from draftline.core.errors import DraftlineError, anthropic_envelope, database_unavailable, openai_envelope
from draftline.gateway import app as gateway
from draftline_billing.errors import BillingError
from draftline_billing.guesses import TooManyGuesses

_CODES = {403: "permission_denied", 404: "not_found", 405: "method_not_allowed"}
_CONFLICTS = {"promo_exists", "idempotency_conflict", "grant_ended", "already_refunded"}
_FIELDS = {"invalid_promo": "code", "promo_exists": "code", "invalid_window": "ends_at", "invalid_expiry": "expires_at"}


def handle(exception: Exception, context: dict[str, Any]) -> Response | None:
    error = _as_ours(exception)
    return Response(openai_envelope(error), error.status, headers=error.headers) if error else None


@csrf_exempt
def unknown_route(request: HttpRequest) -> JsonResponse:
    site, path = request.build_absolute_uri("/").rstrip("/"), request.path.rstrip("/")
    meant = "/v1" + re.sub(r"^(/api)?(/v1)*", "", path)
    is_anthropic = meant.startswith(gateway.ANTHROPIC_PREFIX)
    if meant in gateway.PATHS or resolve(meant).func is not unknown_route:
        remedy = f"The base URL is {site}" + (" for Anthropic's clients, which add /v1." if is_anthropic else "/v1.")
    elif meant.startswith("/v1/responses/"):
        remedy = "Responses are not stored, so none can be fetched, changed or compacted."
    else:
        remedy = f"{site}/reference/ lists those that there are."
    envelope = anthropic_envelope if is_anthropic else openai_envelope
    error = DraftlineError(f"There is no route {request.path[:200]}. {remedy}", status=404, code="not_found")
    return JsonResponse(envelope(error), status=404)


def _as_ours(exception: Exception) -> DraftlineError | None:
    match exception:
        case DraftlineError():
            return exception
        case TooManyGuesses():
            headers = {"retry-after": str(exception.retry_after_seconds)}
            return DraftlineError(exception.message, status=429, code=exception.code, headers=headers)
        case BillingError(code=code):
            status = 409 if code in _CONFLICTS else 400
            return DraftlineError(exception.message, status=status, code=code, param=_FIELDS.get(code))
        case Http404():
            return DraftlineError("Your organisation has no such object.", status=404, code="not_found")
        case exceptions.ValidationError(detail=dict(details)):
            field, messages = next(iter(details.items()))
            return DraftlineError(f"Invalid `{field}`: {' '.join(map(str, messages))}", param=str(field))
        case exceptions.NotAuthenticated():
            message = "Sign in, or send a management token. An API key calls models, and cannot manage an organisation."
            return DraftlineError(message, status=403, code="permission_denied")
        case exceptions.APIException(status_code=status):
            return DraftlineError(str(exception.detail), status=status, code=_CODES.get(status, "invalid_request"))
        case OperationalError() | InterfaceError():
            return database_unavailable()
    return None
