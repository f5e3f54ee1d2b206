"""One attempt at a delivery. No cause says more of a failure than a stranger may know of our network."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import aiohttp
from django.utils import timezone

from draftline.core import public_http
from draftline.outbox.models import WebhookDelivery
from draftline.outbox.webhooks import signing

TIMEOUT_SECONDS = 15.0  # from looking up the name to the answer's last header
LONGEST_RETRY_AFTER = timedelta(days=1)

logger = logging.getLogger(__name__)


@dataclass
class Attempt:
    delivery: WebhookDelivery  # with its endpoint, as they were when it began
    at: datetime = field(default_factory=timezone.now)
    duration_ms: int = 0
    status_code: int | None = None
    error: str | None = None  # None if it was delivered
    retry_after: timedelta = timedelta(0)


async def post(http: public_http.PublicHttp, delivery: WebhookDelivery) -> Attempt:
    attempt, started = Attempt(delivery), time.monotonic()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await _exchange(http, attempt)
    except TimeoutError:
        attempt.error = f"It did not answer in {TIMEOUT_SECONDS:g} seconds."
    except aiohttp.ClientConnectorCertificateError:
        attempt.error = "Its certificate is not valid."
    except aiohttp.ClientSSLError:
        attempt.error = "Its TLS handshake failed."
    except (aiohttp.ClientConnectorError, aiohttp.InvalidURL):
        attempt.error = "It is not at a public address that answers."
    except aiohttp.ClientError:
        attempt.error = "It closed the connection, or its answer was not HTTP."
    except Exception:  # one delivery must not stop the others
        logger.exception("Webhook delivery %s could not be sent.", delivery.pk)
        attempt.error = "Something went wrong on our side."
    attempt.duration_ms = round((time.monotonic() - started) * 1000)
    return attempt


async def _exchange(http: public_http.PublicHttp, attempt: Attempt) -> None:
    delivery, url = attempt.delivery, public_http.url_as_given(attempt.delivery.endpoint.url)
    if not (headers := signing.headers(delivery)):
        attempt.error = "This site can no longer read the endpoint's secret. Rotate it."
        return
    async with (
        http.session(delivery.endpoint.organisation_id) as session,
        session.post(url, data=delivery.body.encode(), headers=headers, allow_redirects=False) as response,
    ):
        attempt.status_code = status = response.status  # its body is never read
        if not 200 <= status < 300:
            remedy = " Redirects are not followed: change the URL." if 300 <= status < 400 else ""
            attempt.error = f"It answered {status}.{remedy}"
            attempt.retry_after = _retry_after(response.headers.get("retry-after", ""))


def _retry_after(header: str) -> timedelta:
    """The wait that a `Retry-After` asks for, in seconds or with a date."""
    with suppress(ValueError, OverflowError):
        if header.isdecimal():
            return timedelta(seconds=min(int(header), LONGEST_RETRY_AFTER.total_seconds()))
        until = parsedate_to_datetime(header)
        return min(until.replace(tzinfo=until.tzinfo or UTC) - timezone.now(), LONGEST_RETRY_AFTER)
    return timedelta(0)
