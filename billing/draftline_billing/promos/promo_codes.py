"""Promo codes: how they are spelled, who may redeem one, and the limit on wrong guesses."""

import math
import re
import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q

from draftline_billing.database import database_now, exclusive_transaction
from draftline_billing.errors import BillingError
from draftline_billing.ledger import grants
from draftline_billing.models import Campaign, Grant, PromoCode, Wallet, WrongGuess

NOT_FOUND = "promo_not_found"
NEEDS = {"promo_needs_card": "card", "promo_needs_github": "github"}  # refusals that the person can put right
RANDOM_CHARACTERS = 10
_CODE = re.compile(r"[A-Z0-9][A-Z0-9_-]{0,63}")
_UNMISTAKABLE = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # no 0 or O, no 1, I or L
GUESS_WINDOW = timedelta(minutes=15)
WALLET_GUESSES = 10
NETWORK_GUESSES = 30  # more, because an office shares one address


@dataclass(frozen=True, slots=True)
class Redeemer:
    """Whoever redeems a code, as a campaign's limits count them. What is unknown, or does not count, is empty."""

    # A match on either of these is the same person.
    account_hash: str = ""  # stays the same when they change their address
    mailbox_hash: str = ""  # stays the same when they open another account
    # One person's many sign-ups may have these in common.
    network: str = ""
    domain: str = ""
    card: str = ""  # Stripe's fingerprint, which is the same wherever that card is saved
    github: str = ""


class TooManyGuesses(BillingError):
    def __init__(self, wait: timedelta) -> None:
        self.retry_after_seconds = math.ceil(wait.total_seconds())
        minutes = math.ceil(self.retry_after_seconds / 60)
        when = "a minute" if minutes == 1 else f"{minutes} minutes"
        super().__init__("rate_limit_exceeded", f"Too many wrong promo codes were tried. Try again in {when}.")


def normalise(typed: str) -> str:
    """A typed code without what typing and pasting add: case, spaces, invisible characters, typographic dashes."""
    characters = ((c, unicodedata.category(c)) for c in unicodedata.normalize("NFKC", typed).upper())
    return "".join("-" if kind == "Pd" else c for c, kind in characters if not c.isspace() and kind != "Cf")


def well_formed(typed: str) -> str | None:
    """The normalised text, if a code could be spelled so. It tells nothing of which codes exist."""
    code = normalise(typed)
    return code if _CODE.fullmatch(code) else None


def random_code(prefix: str) -> str:
    return f"{prefix}-{''.join(secrets.choice(_UNMISTAKABLE) for _ in range(RANDOM_CHARACTERS))}"


def find(typed: str) -> PromoCode:
    code = well_formed(typed)
    promo = PromoCode.objects.filter(code=code).first() if code else None
    if promo is None:
        raise BillingError(NOT_FOUND, "There is no such promo code. Check its spelling.")
    return promo


def why_closed(promo: PromoCode, now: datetime) -> BillingError | None:
    """Why nobody can redeem this code now, if that is so."""
    campaign = promo.campaign
    if not (promo.enabled and campaign.enabled):
        return BillingError("promo_switched_off", "This code has been switched off.")
    if campaign.starts_at is not None and now < campaign.starts_at:
        return BillingError("promo_not_open", f"This code opens on {campaign.starts_at:%Y-%m-%d at %H:%M} (UTC).")
    if campaign.ends_at is not None and campaign.ends_at <= now:
        return BillingError("promo_expired", f"This code expired on {campaign.ends_at:%Y-%m-%d} (UTC).")
    if campaign.single_use and promo.redeemed:
        return BillingError("promo_used_up", "This code works once, and has been used.")
    if campaign.max_redemptions is not None and campaign.redeemed >= campaign.max_redemptions:
        return BillingError("promo_used_up", "This code has been used as many times as it allows.")
    return None


@transaction.atomic
def redeem(wallet_id: int, typed: str, who: Redeemer | None = None) -> Grant:
    promo, who = find(typed), who or Redeemer()
    # The campaign's row lock makes its counts exact. It is always taken before the wallet's.
    campaign = Campaign.objects.select_for_update(no_key=True).get(pk=promo.campaign_id)
    wallet = Wallet.objects.select_for_update(no_key=True).get(pk=wallet_id)
    promo.refresh_from_db()  # it may have changed during the wait for the locks
    promo.campaign = campaign
    now = database_now()
    if refusal := _why_not_again(campaign, wallet, who) or why_closed(promo, now):
        raise refusal
    if campaign.new_organisations_only and wallet.grants.exists():
        raise BillingError("promo_not_new", "This code is for new organisations: those that have never had credit.")
    if refusal := _why_not_from(campaign, who):
        raise refusal

    grant, _ = grants.add(
        wallet_id,
        campaign.amount_nanos,
        Grant.Source.PROMO,
        key=f"promo:{promo.pk}:{wallet_id}",
        description=f"Promo code {promo.code}",
        expires_at=now + timedelta(days=campaign.credit_days) if campaign.credit_days else None,
    )
    campaign.redemptions.create(promo=promo, wallet=wallet, grant=grant, single_use=campaign.single_use, **asdict(who))
    for counted in (campaign, promo):
        counted.redeemed += 1
        counted.save(update_fields=["redeemed"])
    return grant


@contextmanager
def limit_guesses(wallet_id: int, network: str | None) -> Iterator[None]:
    """Run one attempt at a code, in a transaction. Past the limit on wrong guesses even a right code is refused.

    Guesses are counted in SQL, so all processes share the limit. A wrong one is committed before its refusal is
    raised, so a transaction around this must catch that refusal.
    """
    allowances = {f"wallet:{wallet_id}": WALLET_GUESSES}
    if network is not None:
        allowances[f"network:{network}"] = NETWORK_GUESSES
    with ExitStack() as locks:
        # A guesser's attempts take turns, or many could pass the check before the first was counted.
        for guesser in allowances:
            locks.enter_context(exclusive_transaction(f"guesses of {guesser}"))
        if wait := max(_time_until_next_guess(guesser, allowed) for guesser, allowed in allowances.items()):
            raise TooManyGuesses(wait)
        try:
            with transaction.atomic():
                yield
            return
        except BillingError as refusal:
            if refusal.code != NOT_FOUND:
                raise
            wrong_guess = refusal
        _record_wrong_guess(list(allowances))
    raise wrong_guess


def _why_not_again(campaign: Campaign, wallet: Wallet, who: Redeemer) -> BillingError | None:
    what = "a code of this campaign" if campaign.single_use else "this code"
    if campaign.redemptions.filter(wallet=wallet).exists():
        return BillingError("promo_already_redeemed", f"Your organisation has already redeemed {what}.")
    same_person = Q(account_hash=who.account_hash) | Q(mailbox_hash=who.mailbox_hash)
    if who.account_hash and campaign.redemptions.filter(same_person).exists():
        message = f"You have already redeemed {what} for another organisation. Each person can redeem it once."
        return BillingError("promo_already_redeemed", message)
    return None


def _why_not_from(campaign: Campaign, who: Redeemer) -> BillingError | None:
    """The error for a redeemer whom a cap or a requirement keeps out, if any.

    Caps come first, so that nobody saves a card in vain.
    """
    caps = {
        "network": (campaign.max_per_network, "from your network"),
        "domain": (campaign.max_per_domain, f"by addresses at {who.domain}"),
        "card": (int(campaign.needs_card), "with that card"),
        "github": (int(campaign.needs_github), "with that GitHub account"),
    }
    for trait, (most, where) in caps.items():
        if most and (value := getattr(who, trait)) and campaign.redemptions.filter(**{trait: value}).count() >= most:
            return BillingError("promo_capped", f"This code has been used {where} as many times as it allows.")
    if campaign.needs_github and not who.github:
        return BillingError("promo_needs_github", "This code needs a GitHub account. Connect one on the Credits page.")
    if campaign.needs_card and not who.card:
        return BillingError("promo_needs_card", "This code needs a saved card. Save one on the Credits page.")
    return None


def _time_until_next_guess(guesser: str, allowed: int) -> timedelta:
    now = database_now()
    newest = list(WrongGuess.objects.filter(guesser=guesser, expires_at__gt=now).order_by("-expires_at")[:allowed])
    return newest[-1].expires_at - now if len(newest) == allowed else timedelta()


def _record_wrong_guess(guessers: list[str]) -> None:
    now = database_now()
    WrongGuess.objects.bulk_create(WrongGuess(guesser=guesser, expires_at=now + GUESS_WINDOW) for guesser in guessers)
    stale = WrongGuess.objects.select_for_update(skip_locked=True).filter(expires_at__lte=now)
    WrongGuess.objects.filter(pk__in=stale.values("pk")).delete()
