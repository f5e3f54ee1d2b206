"""Endpoints' secrets, and the headers that sign a delivery."""

import hmac
import secrets
from base64 import b64decode, b64encode

from django.utils import timezone

from draftline.core import encryption
from draftline.outbox.models import WebhookDelivery

_PREFIX = "whsec_"


def new_secret() -> str:
    return _PREFIX + b64encode(secrets.token_bytes(32)).decode()


def headers(delivery: WebhookDelivery) -> dict[str, str] | None:
    """The headers of an attempt that is made now. None if the secret was sealed under another DRAFTLINE_SECRET_KEY."""
    endpoint, timestamp = delivery.endpoint, str(int(timezone.now().timestamp()))
    if not (secret := encryption.unseal(endpoint.sealed_secret)):
        return None
    old_secret = endpoint.has_old_secret and encryption.unseal(endpoint.sealed_old_secret)
    signed = f"{delivery.event_id}.{timestamp}.{delivery.body}".encode()
    digests = (hmac.digest(b64decode(it.removeprefix(_PREFIX)), signed, "sha256") for it in (secret, old_secret) if it)
    return {
        "content-type": "application/json",
        "webhook-id": delivery.event_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests),
    }
