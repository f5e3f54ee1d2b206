"""Claiming a mail domain, and proving it with a TXT record."""

import re

import dns.exception
import dns.resolver
from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from publicsuffixlist import PublicSuffixList

from draftline.accounts import audit_log, roles, session_reach, suspension
from draftline.accounts.models import Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.promos import redeeming
from draftline.sso.models import Connection, Domain, new_token

MOST_DOMAINS = 20
LOOKUP_SECONDS = 5.0
_MAX_CHARACTERS = 242  # the record's name must fit in DNS's 253
_NAME = re.compile(r"([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{0,61}[a-z0-9]")


def proved() -> QuerySet[Domain]:
    return Domain.objects.filter(proved_at__isnull=False, organisation__closed_at=None)


@transaction.atomic
def claim(by: Membership, typed: str) -> Domain:
    """Make the record that would prove a domain. Until it is proved, a claim stands in nobody's way."""
    organisation, name = roles.locked(by, Ability.OWN).organisation, _checked(typed)
    suspension.check(organisation.suspended_for)
    if organisation.sso_domains.exclude(name=name).count() >= MOST_DOMAINS:
        raise DraftlineError(f"An organisation can have {MOST_DOMAINS} domains. Remove one first.", param="domain")
    domain, is_new = organisation.sso_domains.get_or_create(name=name)
    if is_new:
        audit_log.record(by.user, "sso.domain_claimed", organisation, domain=name)
    return domain


def prove(by: Membership, domain: Domain) -> None:
    """Look for a claim's record. It asks a name server, so call it with no transaction open."""
    roles.require(by, Ability.OWN)
    if domain.record_value.encode() not in _texts_at(domain.record_name):
        raise DraftlineError(f"{domain.record_name} has no TXT record with that value yet. A new one can take an hour.")
    try:
        with transaction.atomic():
            roles.locked(by, Ability.OWN)
            Domain.objects.filter(name=domain.name, organisation__closed_at__isnull=False).delete()
            if Domain.objects.filter(pk=domain.pk, proved_at=None).update(proved_at=timezone.now()):
                audit_log.record(by.user, "sso.domain_proved", by.organisation, domain=domain.name)
    except IntegrityError:
        remedy = "Ask its owners to remove it, or the staff of this site to release it."
        raise conflict(f"Another organisation has already proved {domain.name}. {remedy}") from None


@transaction.atomic
def remove(by: Membership, domain: Domain) -> None:
    _delete(domain, roles.locked(by, Ability.OWN).organisation, by.user)


@transaction.atomic
def release(name: str) -> Organisation:
    """Take a proved domain from its organisation, as when the domain has changed hands."""
    if (domain := proved().filter(name=name.lower()).first()) is None:
        raise not_found(f"No organisation has proved {name[:100]!r}.")
    roles.lock_team(domain.organisation)
    _delete(domain, domain.organisation, None)
    return domain.organisation


def _delete(domain: Domain, organisation: Organisation, actor: User | None) -> None:
    if domain.proved_at:
        if session_reach.is_required_by(organisation):
            raise conflict(f"{organisation.name} requires single sign-on. Stop that first, or people are locked out.")
        Connection.objects.filter(organisation=organisation).update(stamp=new_token())
    if Domain.objects.filter(pk=domain.pk).delete()[0]:
        audit_log.record(actor, "sso.domain_removed", organisation, domain=domain.name)


def _checked(typed: str) -> str:
    name = typed.strip().lower().removeprefix("@").removesuffix(".")
    if not (typed.isascii() and len(name) <= _MAX_CHARACTERS and _NAME.fullmatch(name)):
        message = "Type a domain such as example.com. Give one with other letters in its xn-- form."
        raise DraftlineError(message, param="domain")
    provider = redeeming.mailbox(f"@{name}").removeprefix("@")  # some have several domains
    if provider in (*redeeming.PUBLIC_PROVIDERS, *settings.PUBLIC_MAIL_DOMAINS) or PublicSuffixList().is_public(name):
        raise DraftlineError(f"Anyone can get an address at {name}, so it cannot be claimed.", param="domain")
    return name


def _texts_at(name: str) -> list[bytes]:
    try:
        resolver = dns.resolver.Resolver(configure=not settings.SSO_NAME_SERVER)
        if settings.SSO_NAME_SERVER:
            host, resolver.port = settings.SSO_NAME_SERVER
            resolver.nameservers = [host]
        return [b"".join(each.strings) for each in resolver.resolve(f"{name}.", "TXT", lifetime=LOOKUP_SECONDS)]
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    except dns.exception.DNSException:
        raise DraftlineError(f"No name server gave an answer for {name}. Try again in a moment.", status=502) from None
