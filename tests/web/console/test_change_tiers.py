from draftline.accounts import tiers
from draftline.accounts.models import AuditEvent
from tests.support.people import caller_of
from tests.support.tiers import small_tiers
from tests.web.reading import edit, text

NEW = "/console/tiers/new/"


def test_staff_add_change_and_delete_a_tier(staff):
    small_tiers()
    refused = edit(staff.browser, NEW, name="Gold", from_paid_nanos="5")
    assert "already starts at $5.00" in text(refused, "id_from_paid_nanos_error")
    assert "already exists" in text(edit(staff.browser, NEW, name="paid"), "id_name_error")
    assert "Gold, assigned by staff: 7 requests" in text(edit(staff.browser, NEW, name="Gold", requests_per_minute=7))
    gold = tiers.find("Gold")
    edit(staff.browser, f"/console/tiers/{gold.pk}/", from_paid_nanos="$1,000")
    assert (gold.from_paid_nanos, tiers.find("Gold").from_paid_nanos) == (None, 1000 * 10**9)
    staff.browser.post(f"/console/tiers/{gold.pk}/delete/")
    assert tiers.named("Gold") is None
    logged = AuditEvent.objects.filter(action__startswith="tier.").order_by("pk")
    assert [event.action for event in logged] == ["tier.created", "tier.changed", "tier.deleted"]


def test_staff_pin_an_organisation(staff, owner):
    address = f"/console/organisations/{owner.organisation.pk}/tier/"
    edit(staff.browser, address, pinned_tier=small_tiers()[-1].pk, tokens_per_minute=0)
    owner.organisation.refresh_from_db()
    assert caller_of(owner.organisation).organisation_rates == (300, 0, 600)
    logged = owner.organisation.events.get(action="organisation.limits_set")
    assert logged.details == {"pinned_tier": "Partner", "tokens_per_minute": 0}


def test_staff_stop_an_organisation_queueing_in_the_console_and_undo_it_in_the_api(staff, owner):
    edit(staff.browser, f"/console/organisations/{owner.organisation.pk}/tier/", never_queues="on")
    assert caller_of(owner.organisation).never_queues
    address = f"/api/v1/organisations/{owner.organisation.slug}/limits"
    staff.browser.patch(address, {"requests_per_minute": 5}, "application/json")
    assert caller_of(owner.organisation).never_queues
    staff.browser.patch(address, {"never_queues": False}, "application/json")
    assert not caller_of(owner.organisation).never_queues
