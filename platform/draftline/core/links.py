"""Absolute links to the site."""

from django.conf import settings
from django.http import HttpRequest

from draftline.core import data_dir


def site(request: HttpRequest) -> str:
    """The address at which whoever sent this request reaches us, with no last slash."""
    return settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def absolute(path: str) -> str:
    """A link to the site from outside a request: from a command, or in mail."""
    return (settings.PUBLIC_URL or data_dir.last_address()) + path
