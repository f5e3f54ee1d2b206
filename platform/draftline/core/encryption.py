"""Encrypts the secrets that must be read again, so that a copy of the database alone gives none away."""

from base64 import urlsafe_b64encode
from functools import lru_cache
from typing import TYPE_CHECKING

from django.conf import settings
from django.utils.crypto import salted_hmac

if TYPE_CHECKING:  # every command loads this module, and few need the library
    from cryptography.fernet import Fernet


def seal(secret: str) -> str:
    return _cipher(settings.SECRET_KEY).encrypt(secret.encode()).decode()


def unseal(sealed: str) -> str | None:
    """Decrypt a secret. Returns None if it was sealed under another DRAFTLINE_SECRET_KEY."""
    return _unseal(sealed, settings.SECRET_KEY)


@lru_cache(maxsize=4096)  # a gateway asks for each request
def _unseal(sealed: str, secret_key: str) -> str | None:
    from cryptography.fernet import InvalidToken

    try:
        return _cipher(secret_key).decrypt(sealed).decode()
    except InvalidToken:
        return None


def _cipher(secret_key: str) -> "Fernet":
    from cryptography.fernet import Fernet

    return Fernet(urlsafe_b64encode(salted_hmac("sealing", "", secret_key, algorithm="sha256").digest()))
