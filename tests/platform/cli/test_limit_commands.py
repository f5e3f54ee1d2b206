import json

import pytest
from typer.testing import CliRunner

from draftline.accounts import organisations
from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from tests.support.tiers import small_tiers


@pytest.fixture(autouse=True)
def _acme(db, monkeypatch):
    monkeypatch.setattr("draftline.core.startup.open_database", lambda: None)  # the test's database is open already
    small_tiers()
    organisations.create("acme")


def admin(line):
    return CliRunner().invoke(app, ["admin", *line.split()], catch_exceptions=False).stdout


def limits(options):
    shown = json.loads(admin(f"set-limits acme {options} --json"))
    return shown["tier"], shown["rpm"], shown["tpm"], shown["concurrency"]


def test_an_organisation_leaves_its_tiers_limits_and_comes_back():
    assert limits("") == ("Free", 1, 1000, 2)
    assert limits("--rpm 0 --tpm 9") == ("Free", 0, 9, 2)
    assert limits("--tier partner") == ("Partner", 0, 9, 600)
    assert "pinned to the tier Partner, with its own rpm, tpm" in admin("set-limits acme")
    assert limits("--reset --concurrency 5") == ("Partner", 300, 300_000, 5)
    assert limits("--reset --unpin") == ("Free", 1, 1000, 2)


def test_tiers_are_set_listed_and_deleted():
    admin("set-tier Gold --rpm 7 --from-paid $1,000")
    admin("set-tier gold --concurrency 1")
    admin("set-tier Big --by-hand")
    admin("delete-tier paid")
    assert "Gold (from $1,000.00 paid): 7 requests a minute, 1 request at once\n" in admin("list-tiers")
    listed = [(tier["name"], tier["from_paid"]) for tier in json.loads(admin("list-tiers --json"))["tiers"]]
    assert listed == [("Free", 0), ("Gold", 1000), ("Big", None), ("Partner", None)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("set-limits acme --tier Gold", "The tiers are Free, Paid, Big, Partner"),
        ("set-limits acme --tier Paid --unpin", "not both"),
        ("set-tier Gold --from-paid 9 --by-hand", "not both"),
        ("set-tier Gold --from-paid 5", "'Paid' already starts at"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(line, cause):
    with pytest.raises(DraftlineError, match=cause):
        admin(line)


def test_an_organisation_stops_queueing_and_starts_again():
    assert "never queue" in admin("set-limits acme --never-queues")
    assert json.loads(admin("set-limits acme --reset --json"))["never_queues"]
    assert "never queue" not in admin("set-limits acme --no-never-queues")
