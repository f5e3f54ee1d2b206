from draftline.accounts import audit_log, suspension
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.promos import redeemers
from draftline_billing import guesses, promos
from draftline_billing.models import Grant
from draftline_billing.money import format_usd


def redeem(organisation: Organisation, code: str, actor: Actor, client_address: str | None = None) -> Grant:
    suspension.check(organisation.suspended_for)
    person = redeemers.person(organisation, actor)
    network = None if client_address is None else redeemers.network(client_address)
    origin = redeemers.origin(organisation, actor, client_address)
    with guesses.limited(organisation.wallet_id, network):
        grant = promos.redeem(organisation.wallet_id, code, person, origin)
        audit_log.record(actor, "promo.redeemed", organisation, code=promos.normalise(code), grant=grant.pk)
    return grant


def announcement(grant: Grant) -> str:
    expiry = f" It expires on {grant.expires_at:%Y-%m-%d} (UTC)." if grant.expires_at else ""
    return f"{format_usd(grant.amount_nanos)} was added to your balance.{expiry}"
