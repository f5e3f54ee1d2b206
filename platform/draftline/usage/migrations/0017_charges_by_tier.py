"""Lets two service tiers have the same prices in a month.

The roll-up of the release before names this constraint, so from here it fails and leaves its receipts to the new jobs.
It would have put every tier in one line, and counted deferred lines as requests. Reports do not wait for it.
"""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("usage", "0016_search_by_tier_and_batch")]
    operations = [migrations.RemoveConstraint("monthlycharge", "one_charge_a_price")]
