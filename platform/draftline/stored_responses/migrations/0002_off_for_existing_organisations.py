"""The organisations that there are now were promised that nothing is stored, so they start with storing off."""

from django.db import migrations

_SWITCH_OFF = "INSERT INTO stored_responses_store (organisation_id, size) SELECT id, 0 FROM accounts_organisation"


class Migration(migrations.Migration):
    dependencies = [("stored_responses", "0001_initial")]

    operations = [migrations.RunSQL(_SWITCH_OFF, migrations.RunSQL.noop)]
