import subprocess
import sys

import pytest

pytestmark = pytest.mark.postgres

# It runs in an installation of its own, since the tests' database cannot be taken back to before campaigns.
UPGRADE = """
import django
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

django.setup()
old = MigrationExecutor(connection).migrate([("billing", "0003_budgets_and_debt")]).apps
def add(table, **fields):
    return old.get_model("billing", table).objects.create(**fields)
wallet = add("Wallet")
grant = add("Grant", wallet=wallet, source="promo", amount_nanos=5, remaining_nanos=0, created_at=timezone.now())
promo = add("PromoCode", code="OLD", amount_nanos=5, max_redemptions=2, redeemed=1)
add("Redemption", promo=promo, wallet=wallet, grant=grant)
call_command("migrate", "billing", verbosity=0)

from draftline_billing.promos import promo_codes
from draftline_billing.errors import BillingError
from draftline_billing.models import Wallet
for wallet_id in (wallet.pk, Wallet.objects.create().pk, Wallet.objects.create().pk):
    try:
        print(promo_codes.redeem(wallet_id, "OLD").amount_nanos)
    except BillingError as refusal:
        print(refusal.code)
"""


def test_a_code_from_before_campaigns_keeps_its_terms_and_its_redemptions(environment, tmp_path):
    (tmp_path / "data").mkdir()
    environment.update(DJANGO_SETTINGS_MODULE="draftline.server.settings", DRAFTLINE_SECRET_KEY="t" * 50)
    result = subprocess.run([sys.executable, "-P", "-c", UPGRADE], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["promo_already_redeemed", "5", "promo_used_up"], result.stderr
