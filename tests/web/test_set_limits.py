from allauth.account.models import EmailAddress

from draftline.credit import limits
from draftline.outbox import notices
from tests.web.reading import element, text


def save(person, cap="", threshold=""):
    return person.browser.post("/limits/", {"monthly_cap": cap, "low_balance_threshold": threshold}, follow=True)


def test_limits_are_saved_shown_and_removed(owner):
    owner.give("1")
    owner.spend()
    page = save(owner, "1,000", "$5")
    assert "Spent $0.0002 of $1,000.00 monthly" in text(page, "limits")
    assert "balance is below the threshold" in text(page, "limits")
    assert element(page, "id_low_balance_threshold")["value"] == "5.00"
    save(owner)
    assert (limits.cap_of(owner.organisation).budget, limits.threshold_of(owner.organisation)) == (None, None)


def test_a_bad_amount_is_refused_beside_its_field_and_nothing_is_saved(owner):
    assert "comma" in text(save(owner, "10", "1,5"), "id_low_balance_threshold_error")
    assert limits.cap_of(owner.organisation).budget is None


def test_with_mail_off_the_page_says_so_and_shows_the_notices(owner, stranger):
    notices.queue(owner.organisation, key="news", subject="Low balance", body="<b>Add credit</b>")
    shown = text(owner.browser.get("/limits/"), "notices")
    assert all(part in shown for part in ("Mail is off", "Low balance", "<b>Add credit</b>"))
    assert "Low balance" not in text(stranger.browser.get("/limits/"), "notices")


def test_with_mail_on_the_page_says_where_it_goes(owner, mail):
    assert "No owner or billing member has a verified address" in text(owner.browser.get("/limits/"), "notices")
    EmailAddress.objects.create(user=owner.user, email=owner.user.email, verified=True)
    assert "Mailed to owner@example.com" in text(owner.browser.get("/limits/"), "notices")
