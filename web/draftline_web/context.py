"""What every template can use."""

from django.conf import settings
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from draftline.site import incidents, policies, profile
from draftline.usage import live_updates
from draftline_billing.payments import stripe_api
from draftline_web.common import navigation
from draftline_web.common.viewer import viewer_of


def site(request: HttpRequest) -> dict[str, object]:
    return {
        "viewer": SimpleLazyObject(lambda: viewer_of(request)),
        "tabs": lambda: navigation.tabs(request, viewer_of(request)),
        "profile": SimpleLazyObject(profile.read),
        "policies": policies.in_force().defer("text"),
        "incidents": incidents.unresolved(),
        "mail_enabled": settings.MAIL_ENABLED,
        "has_providers": bool(settings.SOCIALACCOUNT_PROVIDERS),
        "has_staff_sso": bool(settings.STAFF_SSO),
        "live_updates_path": live_updates.PATH,
        "payments_enabled": stripe_api.is_on(),
    }
