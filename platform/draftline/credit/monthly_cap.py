"""The most that all of an organisation's keys may spend in a UTC month."""

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline_billing import budgets, spending
from draftline_billing.models import WHOLE_WALLET, Budget
from draftline_billing.spending import Spending


def read(organisation: Organisation) -> Spending:
    return spending.of_spender(organisation.wallet_id, WHOLE_WALLET)


@transaction.atomic
def set_cap(organisation: Organisation, cap_nanos: int | None, actor: Actor) -> None:
    """Set the cap, or with None remove it."""
    old = read(organisation).budget
    if cap_nanos != (old.limit_nanos if old else None):
        budgets.set_budget(organisation.wallet_id, WHOLE_WALLET, Budget.Period.MONTHLY, cap_nanos)
        audit_log.record(actor, "organisation.cap_set", organisation, cap_nanos=cap_nanos)
