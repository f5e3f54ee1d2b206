"""The log line and the count of each response."""

import logging
from functools import lru_cache

from django.urls import Resolver404, resolve
from starlette.types import Scope

from draftline.core import metrics

# nginx's name for a request whose client left before it had a status.
CLIENT_LEFT = 499

logger = logging.getLogger("draftline.requests")


@lru_cache(maxsize=256)
def route_of(path: str) -> str:
    """Django's pattern for a path. The path itself can hold a secret, such as a link that sets a password."""
    try:
        return "/" + resolve(path).route
    except Resolver404:
        return "static" if path.startswith("/static/") else "unknown"


def record(scope: Scope, route: str, status: int, seconds: float) -> None:
    metrics.series(metrics.HTTP_RESPONSES, route, status).inc()
    # Open pages, probes and workers' heartbeats come many times a second.
    is_call = scope["path"].startswith(("/v1/", "/api/")) and (route, status) != ("/api/v1/fleet/heartbeat", 200)
    level = logging.INFO if is_call or (status >= 500 and route != "/readyz") else logging.DEBUG
    if logger.isEnabledFor(level):
        fields = {
            "method": scope["method"],
            "route": route,
            "status": status,
            "ms": round(seconds * 1000, 1),
            "client": scope["client"] and scope["client"][0],
            **scope["log_fields"],
        }
        logger.log(level, "%s %s %d", scope["method"], route, status, extra={"fields": fields})
