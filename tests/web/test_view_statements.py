from datetime import timedelta

from django.utils import timezone

from tests.web.reading import text


def test_this_month_is_open_and_starts_where_the_last_one_closed(owner, stranger, monkeypatch):
    last_month = timezone.now().replace(day=1) - timedelta(days=1)
    with monkeypatch.context() as earlier:
        earlier.setattr("draftline_billing.ledger.journal.clock", lambda: last_month)
        owner.give("5")
    owner.spend()
    current = text(owner.browser.get("/statements/"), "statement")
    for line in ("Still open", "Opening balance $5.00", "Charges for requests -$0.0002", "Balance so far $4.9998"):
        assert line in current
    address = f"/statements/{last_month:%Y-%m}/"
    closed = text(owner.browser.get(address), "statement")
    assert "from an admin +$5.00" in closed and "Closing balance $5.00" in closed and "Still open" not in closed
    assert stranger.browser.get(address).status_code == 404


def test_what_is_not_a_month_is_not_found(owner):
    assert owner.browser.get("/statements/2027-13/").status_code == 404
