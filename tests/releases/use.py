"""Uses an installation as an operator and customers would. It runs on the release that is being recorded."""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from draftline.core import startup

startup.open_database()

from django.conf import settings
from django.contrib.auth.models import Group, Permission

from draftline.catalogue import aliases, offers
from draftline.credit import adjustments
from draftline.fleet.drafters import versions
from draftline.keys import key_limits
from draftline.promos import campaigns, redeeming
from draftline.statements import details, issuing
from draftline.tuning import consent
from draftline.usage import rollups
from tests.platform.payments.shopping import Shop
from tests.support import drafters, traffic
from tests.support.past import LAST_MONTH, on_day
from tests.support.people import person
from tests.support.stripe_stand_in.server import SECRET_KEY, WEBHOOK_SECRET, StandIn

settings.ALLOWED_HOSTS = ["*"]
admin = person("admin@example.com", is_staff=True, is_superuser=True)
support = Group.objects.create(name="Support")
support.permissions.set(Permission.objects.filter(codename__in=["view_organisation", "add_grant", "view_receipt"]))
person("support@example.com", is_staff=True).user.groups.add(support)
prices = {"input_price_nanos": 10**9, "output_price_nanos": 2 * 10**9, "context_length": 8192}
tiny, old, gone = (offers.offer_model(name, "main", admin.user, **prices)[0] for name in ("tiny", "old", "gone"))
with tempfile.TemporaryDirectory() as folder:
    checkpoint = drafters.write(Path(folder) / "drafter")
    versions.add_version(tiny.pools.get(), checkpoint, admin.user, judgement=drafters.judged())

owner, visitor = person("owner@example.com"), person("visitor@example.com")
payer = person("payer@example.com", joins=owner.organisation, role="billing")
secrets = {
    name: key_limits.create_key(owner.organisation, name, owner.user, allowed_models=[name], budget_nanos=10**9)[1]
    for name in ("tiny", "old", "gone")
}
details.change(owner.member, legal_name="Müller & Söhne GmbH", address="Hauptstraße 1\nBerlin")
campaigns.create("WELCOME", admin.user, amount_nanos=5 * 10**9)
with on_day(2):
    redeeming.redeem(owner.organisation, "WELCOME", owner.user)
    redeeming.redeem(visitor.organisation, "WELCOME", visitor.user)
    adjustments.revoke(owner.give("1000"), admin.user, reason="A mistake")
with on_day(3):
    for name in ("tiny", "old", "gone"):
        owner.spend(model=name, user="ann", tag="search")
    adjustments.refund(visitor.spend(), admin.user, reason="Sorry")
rollups.roll_up()
issuing.issue(owner.organisation, LAST_MONTH.date())

with closing(StandIn()) as stripe:
    settings.STRIPE_SECRET_KEY, settings.STRIPE_WEBHOOK_SECRETS = SECRET_KEY, [WEBHOOK_SECRET]
    settings.STRIPE_API_URL = stripe.url
    shop = Shop(payer, stripe)
    purchase = shop.buy("20")
    shop.set_up_auto_top_up()
    shop.refund(purchase, 100)
    shop.hear()

consent.choose(owner.organisation, owner.user, days=90)
traffic.keep(owner, "What is kept stays kept.")
owner.spend(model="old")  # the jobs have not yet seen this one
offers.save_model(old, admin.user, name="renamed")
aliases.point("old", "renamed", admin.user)
offers.remove_model(gone, admin.user)
aliases.point("gone", "tiny", admin.user)
print(json.dumps({"secrets": secrets, "month": f"{LAST_MONTH:%Y-%m}"}))
