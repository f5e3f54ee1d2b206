import pytest
from django.contrib.auth.models import Permission

from draftline.accounts.models import AuditEvent
from tests.support.people import person
from tests.support.tiers import small_tiers


@pytest.fixture(autouse=True)
def free(db):
    return small_tiers()[0]


def send(actor, method, path, **body):
    return getattr(actor.browser, method)(f"/api/v1/{path}", body, "application/json")


def rates(requests, tokens, concurrent):
    return {"requests_per_minute": requests, "tokens_per_minute": tokens, "concurrent_requests": concurrent}


def test_a_key_shows_its_own_limits_beside_its_organisations(owner):
    assert send(owner, "post", "keys", name="CI", **rates(1, 2, 3)).json()["data"].items() >= rates(1, 2, 3).items()
    send(owner, "patch", f"keys/{owner.key.pk}", **rates(5, 6, 7))
    send(owner, "patch", f"keys/{owner.key.pk}", tokens_per_minute=None)
    shown = owner.program.get("/v1/key").json()["data"]
    assert shown.items() >= rates(5, 0, 7).items()
    assert shown["organisation_limits"] == {"tier": "Free", **rates(1, 1000, 2)}
    assert owner.organisation.events.filter(action="key.limits_set").last().details["concurrent_requests"] == 7


@pytest.mark.parametrize("limit", [-1, 2**31, 1.5, "many", [1]])
def test_a_bad_limit_is_refused_by_name(staff, free, limit):
    for path in (f"keys/{staff.key.pk}", f"tiers/{free.pk}", f"organisations/{staff.organisation.slug}/limits"):
        refused = send(staff, "patch", path, tokens_per_minute=limit)
        assert (refused.status_code, refused.json()["error"]["param"]) == (400, "tokens_per_minute")


def test_an_organisation_sees_what_paying_would_give_and_cannot_set_it(owner):
    owner.buy("6")
    assert owner.browser.get("/api/v1/limits").json()["data"]["rate_limits"] == {
        "tier": "Paid",
        **rates(100, 100_000, 200),
        "pinned": False,
        "paid": 6,
        "next_tier": {"name": "Big", "to_pay": 44, **rates(200, 200_000, 400)},
    }
    assert send(owner, "patch", "limits", requests_per_minute=0).status_code == 400


def test_staff_create_change_and_delete_a_tier(staff, owner, free):
    assert send(staff, "delete", f"tiers/{free.pk}").status_code == 204
    assert owner.program.get("/v1/key").json()["data"]["organisation_limits"] == {"tier": None, **rates(0, 0, 0)}
    pk = send(staff, "post", "tiers", name="Trial", requests_per_minute=3).json()["data"]["id"]
    assert send(staff, "patch", f"tiers/{pk}", from_paid="$5").json()["error"]["param"] == "from_paid"
    changed = send(staff, "patch", f"tiers/{pk}", from_paid=0).json()["data"]
    assert changed == {"id": pk, "name": "Trial", "from_paid": 0, **rates(3, 0, 0)}
    assert changed in staff.browser.get("/api/v1/tiers").json()["data"]
    assert owner.program.get("/v1/key").json()["data"]["organisation_limits"]["tier"] == "Trial"
    logged = AuditEvent.objects.filter(action__startswith="tier.", actor=staff.user.email).order_by("pk")
    assert [event.action for event in logged] == ["tier.deleted", "tier.created", "tier.changed"]


def test_staff_pin_an_organisation_and_override_a_limit(staff, owner):
    path = f"organisations/{owner.user.email}/limits"
    shown = send(staff, "patch", path, pinned_tier="partner", tokens_per_minute=0).json()["data"]
    assert shown["overrides"] == {"pinned_tier": "Partner", **rates(None, 0, None), "never_queues": False}
    assert shown["in_force"].items() >= rates(300, 0, 600).items()
    assert "The tiers are Free, Paid" in send(staff, "patch", path, pinned_tier="Gold").json()["error"]["message"]
    send(staff, "patch", path, pinned_tier=None, tokens_per_minute=None)
    assert staff.browser.get(f"/api/v1/{path}").json()["data"]["in_force"].items() >= rates(1, 1000, 2).items()


def test_changing_tiers_needs_staff_with_the_permission(owner, free):
    viewer = person("viewer@example.com", is_staff=True)
    viewer.user.user_permissions.set(Permission.objects.filter(codename__in=["view_tier", "view_organisation"]))
    tier, limits = f"tiers/{free.pk}", f"organisations/{owner.organisation.slug}/limits"
    for path in ("tiers", tier, limits):
        assert [actor.browser.get(f"/api/v1/{path}").status_code for actor in (owner, viewer)] == [403, 200]
    for method, path in [("post", "tiers"), ("patch", tier), ("delete", tier), ("patch", limits)]:
        assert [send(actor, method, path).status_code for actor in (owner, viewer)] == [403, 403]
