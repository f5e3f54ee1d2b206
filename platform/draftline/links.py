from django.conf import settings

from draftline import data_dir


def absolute(path: str) -> str:
    """A link to the site from outside a request: from a command, or in mail."""
    return (settings.PUBLIC_URL or data_dir.last_address()) + path
