"""Redeeming a code, and identifying the person, mailbox, network and card that a campaign's limits count."""

import hashlib
import ipaddress
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.utils.encoding import punycode
from publicsuffixlist import PublicSuffixList

from draftline.accounts import audit_log, suspension
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import ApiKey, Membership, Organisation, User
from draftline.core.errors import DraftlineError
from draftline_billing.models import Grant
from draftline_billing.money import format_usd
from draftline_billing.payments import cards
from draftline_billing.promos import promo_codes
from draftline_billing.promos.promo_codes import Redeemer

# Where strangers get their addresses, and where each takes some effort to get.
PUBLIC_PROVIDERS = frozenset(
    """
    gmail.com outlook.com hotmail.com live.com msn.com yahoo.com ymail.com aol.com icloud.com me.com mac.com
    proton.me protonmail.com pm.me zoho.com zohomail.com fastmail.com gmx.com gmx.net gmx.de web.de t-online.de mail.com
    hotmail.co.uk hotmail.fr hotmail.de hotmail.it hotmail.es live.co.uk live.fr outlook.de outlook.fr outlook.es
    outlook.jp yahoo.co.uk yahoo.fr yahoo.de yahoo.co.jp yahoo.co.in yahoo.com.br orange.fr free.fr libero.it seznam.cz
    wp.pl onet.pl ukr.net mail.ru yandex.ru yandex.com qq.com foxmail.com 163.com 126.com sina.com naver.com daum.net
    kakao.com rediffmail.com uol.com.br comcast.net att.net btinternet.com
    """.split()  # noqa: SIM905
)
# The domains that share their inboxes, and the characters that the provider ignores in a name.
_PROVIDERS = {
    ("gmail.com", "googlemail.com"): ".",
    ("proton.me", "protonmail.com", "protonmail.ch", "pm.me"): "._-",
    ("icloud.com", "me.com", "mac.com"): "",
    ("yandex.ru", "yandex.com", "ya.ru"): ".-",
}
_SUBSCRIBER_BITS = {4: 32, 6: 64}  # one customer of a provider has all the addresses in such a network
_NEIGHBOURHOOD_BITS = {4: 24, 6: 48}  # and can cheaply move about in one of these


def redeem(organisation: Organisation, code: str, actor: Actor, client_address: str | None = None) -> Grant:
    suspension.check(organisation.suspended_for)
    who = _identify(organisation, actor, client_address)
    network = None if client_address is None else network_of(client_address)
    with promo_codes.limit_guesses(organisation.wallet_id, network):
        grant = promo_codes.redeem(organisation.wallet_id, code, who)
        audit_log.record(actor, "promo.redeemed", organisation, code=promo_codes.normalise(code), grant=grant.pk)
    return grant


def announcement(grant: Grant) -> str:
    expiry = f" It expires on {grant.expires_at:%Y-%m-%d} (UTC)." if grant.expires_at else ""
    return f"{format_usd(grant.amount_nanos)} was added to your balance.{expiry}"


def awaits_verification(user: User) -> bool:
    """Whether a user must first verify their address. Only a local site without mail takes one on trust."""
    verified = EmailAddress.objects.filter(user=user, email__iexact=user.email, verified=True)
    return bool(settings.MAIL_ENABLED or settings.PRODUCTION) and not verified.exists()


def mailbox(address: str) -> str:
    """One spelling for all the addresses that reach the same inbox."""
    name, _, domain = unicodedata.normalize("NFKC", address).lower().rpartition("@")
    with suppress(UnicodeError):  # as mail is sent: many spellings of a domain share one encoding
        domain = punycode(domain).rstrip(".")
    name = name.replace("\\", "").strip('"').partition("+")[0]
    for domains, ignored in _PROVIDERS.items():
        if domain in domains:
            return f"{''.join(each for each in name if each not in ignored)}@{domains[0]}"
    return f"{name}@{domain}"


def network_of(client_address: str, bits_by_version: Mapping[int, int] = _SUBSCRIBER_BITS) -> str:
    try:
        address = ipaddress.ip_address(client_address)
    except ValueError:
        return "unknown"
    address = getattr(address, "ipv4_mapped", None) or address
    kind = ipaddress.IPv4Network if address.version == 4 else ipaddress.IPv6Network
    return str(kind((int(address), bits_by_version[address.version]), strict=False)).removesuffix("/32")


def _identify(organisation: Organisation, actor: Actor, client_address: str | None) -> Redeemer:
    """Who is redeeming: the user who acts, a key's maker, or else the owner. Their address must be verified."""
    network = "" if client_address is None else network_of(client_address, _NEIGHBOURHOOD_BITS)
    card = cards.fingerprint_of(organisation.wallet_id)
    owners = User.objects.filter(memberships__organisation=organisation, memberships__role=Membership.Role.OWNER)
    user = (actor.created_by if isinstance(actor, ApiKey) else actor) or owners.order_by("memberships__id").first()
    if user is None:  # an organisation with no members
        return Redeemer(network=network, card=card)
    if awaits_verification(user):
        remedy = "Follow the link that was mailed, then try again."
        if not settings.MAIL_ENABLED:
            remedy = "This site sends no mail, so it cannot verify yours. Ask its staff for the credit."
        message = f"A promo code needs a verified address. {remedy}"
        raise DraftlineError(message, status=403, code="address_not_verified")
    github_id = SocialAccount.objects.filter(user=user, provider="github").values_list("uid", flat=True).first()
    return Redeemer(
        account_hash=_hash(f"account:{user.pk}"),
        mailbox_hash=_hash(f"mailbox:{mailbox(user.email)}"),
        network=network,
        domain=_counted_domain(mailbox(user.email)),
        card=card,
        github=_hash(f"github:{github_id}") if github_id else "",
    )


def _hash(text: str) -> str:
    # Not keyed with the secret key: changing that would let everyone redeem again.
    return hashlib.sha256(text.encode()).hexdigest()


def _counted_domain(mailbox: str) -> str:
    """The domain that was registered, as its owner can make any number of subdomains. Empty for a public provider."""
    host = mailbox.rpartition("@")[2]
    if host in PUBLIC_PROVIDERS or host in settings.PUBLIC_MAIL_DOMAINS:
        return ""
    return str(_suffixes().privatesuffix(host) or host)[:253]


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList(only_icann=True)  # so a service that gives away subdomains counts as one
