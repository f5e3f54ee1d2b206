import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.postgres

# It runs in an installation of its own, since the tests' database cannot be taken back.
UPGRADE = """
import json
import django
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

django.setup()
released = [
    ("account", "0009_emailaddress_unique_primary_email"),
    ("accounts", "0007_tokens_and_unsent_mail"),
    ("billing", "0008_against_farming"),
    ("payments", "0003_cards_for_promos"),
]
MigrationExecutor(connection).migrate(released)
old = MigrationExecutor(connection).loader.project_state(released).apps
now = timezone.now()
def add(table, **fields):
    return old.get_model(table).objects.create(**fields)

def team(name, asked_by, members, acted=(), has_left=False, closed_at=None):
    organisation = add("accounts.Organisation", name=name, slug=name, wallet=add("billing.Wallet"), closed_at=closed_at)
    for role, *addresses in members:
        user = add("accounts.User", email=f"{addresses[0]}@{name}")
        add("accounts.Membership", user=user, organisation=organisation, role=role)
        for address in addresses:
            add("account.EmailAddress", user=user, email=f"{address}@{name}", verified=True)
    def record(actor, action):
        add("accounts.AuditEvent", organisation=organisation, actor=f"{actor}@{name}", action=action)
    for actor in acted:
        record(actor, "key.created")
    customer = add("payments.Customer", wallet=organisation.wallet, livemode=False, email=f"{asked_by}@{name}")
    for once in ("replaced", "in use"):
        add("payments.CardSetup", customer=customer, session_id="cs", saved=True, once=once)
    record(asked_by, "auto_top_up.card_asked")
    record("ann", "auto_top_up.agreed")
    if has_left:
        record("ann", "member.removed")
    terms = dict.fromkeys(["threshold_nanos", "amount_nanos", "monthly_ceiling_nanos"], 5)
    add("payments.AutoTopUp", customer=customer, state="on", card_id="pm", card="Visa", consented_at=now, **terms)
    return customer

ann = ("owner", "ann")
customer = team("plain", "bob", [ann, ("billing", "bob")])
team("second-address", "bob", [ann, ("billing", "robert", "bob")])
team("lost-address", "bob", [ann, ("billing", "robert")], acted=["ann"])
team("removed", "bob", [ann], has_left=True)
team("closed", "ann", [], closed_at=now)

def entry(key, *shares):
    kind, nanos = key.partition(":")[0], sum(nanos for _, nanos in shares)
    shares = [[grant.pk, nanos] for grant, nanos in shares]
    facts = {"amount_nanos": nanos, "balance_after_nanos": 0, "created_at": now, "wallet": customer.wallet}
    add("billing.LedgerEntry", kind=kind, idempotency_key=key, grant_shares=shares, **facts)
def grant(key, source, nanos):
    facts = {"amount_nanos": nanos, "remaining_nanos": 0, "created_at": now, "wallet": customer.wallet}
    entry(f"grant:{key}", (made := add("billing.Grant", source=source, description=key, **facts), nanos))
    return made
promo, play, real = grant("promo", "promo", 9), grant("play", "purchase", 9), grant("real", "purchase", 9)
grant("staff", "admin", 9)
live = add("payments.Customer", wallet=customer.wallet, livemode=True, email="ann@plain")
for buyer, bought in ((customer, play), (live, real)):
    add("payments.Payment", customer=buyer, kind="checkout", status="paid", credit_nanos=9, grant=bought)
entry("charge:a", (promo, -3), (play, -2))
again = grant("refund:a:0", "admin", 3)
grant("refund:a:1", "admin", 2)
entry("charge:b", (again, -3), (real, -1))
grant("refund:b:0", "admin", 4)

call_command("migrate", "buying", verbosity=0)
call_command("migrate", "payments", verbosity=0)

from draftline_billing.models import Grant
from draftline_billing.payments.models import AutoTopUp
people = dict(old.get_model("accounts.User").objects.values_list("pk", "email"))
names = dict(old.get_model("accounts.Organisation").objects.values_list("wallet", "name"))
cards = {
    names[each.customer.wallet_id]: [
        each.state, each.card_setup and people[each.card_setup.person], people.get(each.customer.person),
        each.customer.email_has_changed, each.customer.cardsetups.get(once="in use").is_forgotten,
        each.customer.news.count(),
    ]
    for each in AutoTopUp.objects.all()
}
assert all(each.customer.cardsetups.get(once="replaced").is_forgotten for each in AutoTopUp.objects.all())
assert [each.description for each in Grant.objects.filter(refund_of=promo.pk)] == ["refund:a:0", "refund:b:0"]
kinds = Grant.objects.values_list("description", "source", "is_request_refund", "is_play_money")
print(json.dumps([cards, {name: kind for name, *kind in kinds}]))
"""


def test_old_cards_get_their_savers_and_old_credit_its_kind(environment, tmp_path):
    (tmp_path / "data").mkdir()
    environment.update(DJANGO_SETTINGS_MODULE="draftline.server.settings", DRAFTLINE_SECRET_KEY="t" * 50)
    result = subprocess.run([sys.executable, "-P", "-c", UPGRADE], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    cards, kinds = json.loads(result.stdout)
    # The state, whose card, whose receipts, whether Stripe is to be told of an address and of a card, and the mails.
    assert cards == {
        "plain": ["on", "bob@plain", "bob@plain", False, False, 0],
        "second-address": ["on", "robert@second-address", "robert@second-address", True, False, 0],
        "lost-address": ["on", "robert@lost-address", "ann@lost-address", True, False, 0],
        "removed": ["off", None, "ann@removed", True, True, 1],
        "closed": ["off", None, None, False, True, 1],
    }
    # The source, whether it is a refunded request, and whether it is play money.
    assert kinds == {
        "promo": ["promo", False, False],
        "play": ["purchase", False, True],
        "real": ["purchase", False, False],
        "staff": ["admin", False, False],
        "refund:a:0": ["promo", True, False],
        "refund:a:1": ["purchase", True, True],
        "refund:b:0": ["promo", True, False],
    }
