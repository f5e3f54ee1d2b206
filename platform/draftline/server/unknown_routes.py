import re

from django.http import HttpRequest, JsonResponse
from django.urls import resolve
from django.views.decorators.csrf import csrf_exempt

from draftline.core.errors import anthropic_envelope, not_found, openai_envelope
from draftline.gateway import app as gateway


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
    error = not_found(f"There is no route {request.path[:200]}. {remedy}")
    return JsonResponse(envelope(error), status=404)
