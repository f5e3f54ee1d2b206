"""What every template can use."""

from django.conf import settings
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from draftline_web.viewer import viewer_of


def site(request: HttpRequest) -> dict[str, object]:
    return {"viewer": SimpleLazyObject(lambda: viewer_of(request)), "mail_enabled": settings.MAIL_ENABLED}
