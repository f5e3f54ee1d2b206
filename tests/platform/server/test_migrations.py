import pytest
from django.core.management import call_command

pytestmark = pytest.mark.postgres


def test_the_migrations_match_the_models(db, capsys):
    call_command("makemigrations", dry_run=True)
    assert "No changes detected" in capsys.readouterr().out
