"""Who is redeeming a code, and from where, in the terms in which billing counts them."""

import hashlib
import ipaddress
import unicodedata
from contextlib import suppress

from allauth.account.models import EmailAddress
from django.conf import settings
from django.utils.encoding import punycode

from draftline.accounts.audit_log import Actor
from draftline.accounts.models import ApiKey, Membership, Organisation, User
from draftline.errors import DraftlineError
from draftline_billing.promos import Person

_GMAIL = ("gmail.com", "googlemail.com")


def person(organisation: Organisation, actor: Actor) -> Person | None:
    """The one who acts, a key's maker, or else the owner. An organisation with no members has no person."""
    user = actor.created_by if isinstance(actor, ApiKey) else actor
    if user is None:
        owner = organisation.memberships.filter(role=Membership.Role.OWNER).order_by("pk").first()
        if owner is None:
            return None
        user = owner.user
    if awaits_verification(user):
        raise DraftlineError(
            "A promo code needs a verified address. Follow the link that was mailed, then try again.",
            status=403,
            code="address_not_verified",
        )
    return Person(account_hash=_hash(f"account:{user.pk}"), mailbox_hash=_hash(f"mailbox:{mailbox(user.email)}"))


def awaits_verification(user: User) -> bool:
    verified = EmailAddress.objects.filter(user=user, email__iexact=user.email, verified=True)
    return bool(settings.MAIL_ENABLED) and not verified.exists()


def mailbox(address: str) -> str:
    """One spelling for all the addresses that reach the same inbox."""
    name, _, domain = unicodedata.normalize("NFKC", address).lower().rpartition("@")
    with suppress(UnicodeError):  # as mail is sent: many spellings of a domain share one encoding
        domain = punycode(domain).rstrip(".")
    name = name.replace("\\", "").strip('"').partition("+")[0]
    return f"{name.replace('.', '')}@{_GMAIL[0]}" if domain in _GMAIL else f"{name}@{domain}"


def network(client_address: str) -> str:
    """An IPv4 address, or an IPv6 /64, since one customer of a provider has all the addresses in that."""
    try:
        address = ipaddress.ip_address(client_address)
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)


def _hash(text: str) -> str:
    # Not keyed with the secret key: changing that would let everyone redeem again.
    return hashlib.sha256(text.encode()).hexdigest()
