import pytest

from draftline.accounts import organisations
from draftline.core.errors import DraftlineError
from draftline_billing.models import Campaign
from tests.support.admin_commands import admin, printed, row

pytestmark = pytest.mark.usefixtures("tiny_offer")
TERMS = ("--pool", "main", "--input-price", "0.30", "--output-price", "1.20", "--context-length", 99)


def test_a_model_goes_from_private_to_retired():
    organisations.create("Testers", owner=None)
    printed("add-model", "chat", *TERMS, "--private-to", "Testers")
    printed("add-model", "chat", *TERMS)  # as a deployment does each time
    assert admin("set-model", "chat")["private_to"] == ["testers"]
    retiring = admin("set-model", "chat", "--public", "--retire-at", "2199-01-01", "--successor", "tiny")
    assert (retiring["private_to"], retiring["retires_at"][:10], retiring["successor"]) == (None, "2199-01-01", "tiny")
    assert admin("set-model", "chat", "--keep")["retires_at"] is None
    with pytest.raises(DraftlineError, match="not both"):
        printed("set-model", "chat", "--public", "--private-to", "Testers")


def test_a_price_is_scheduled_listed_and_cancelled():
    printed("add-model", "chat", *TERMS)
    change = admin("schedule-price", "chat", "--starts-at", "2199-01-01T09:30", "--output-price", "2")["id"]
    assert row(str(change), "list-prices", "chat") == f"{change} 2199-01-01 09:30 $0.30 $0.30 $2.00 50%"
    printed("cancel-price", "chat", change)
    assert [each["output_price"] for each in admin("list-prices", "chat")["prices"]] == [1.2]
    with pytest.raises(DraftlineError, match="still to come"):
        printed("schedule-price", "chat", "--starts-at", "2020-01-01", "--output-price", "2")


def test_an_alias_is_set_and_removed():
    assert printed("set-alias", "latest", "tiny") == "latest now stands for tiny.\n"
    assert "latest" in row("tiny", "list-models")
    printed("remove-alias", "latest")
    assert "latest" not in printed("list-models")


def test_a_twin_and_a_campaigns_guards_are_set():
    printed("add-pool", "plain")
    assert admin("set-pool", "main", "--twin", "plain")["twin"] == "plain"
    printed("create-promo", "OPEN", "--credit", 5, "--max-per-network", 2, "--max-per-domain", 3)
    assert Campaign.objects.values_list("max_per_network", "max_per_domain").get() == (2, 3)
    for flag, is_off in (("--needs-card", "(?i)payments|stripe"), ("--needs-github", "GitHub")):
        with pytest.raises(DraftlineError, match=is_off):
            printed("create-promo", "NEVER", "--credit", 5, flag)
