from django.contrib.auth.models import Group, Permission

from draftline.accounts.models import AuditEvent
from tests.support.people import person
from tests.web.reading import edit, text
from tests.web.test_every_route import all_routes


def page_of(someone):
    return f"/console/users/{someone.user.pk}/"


def test_staff_revoke_a_key(staff, owner):
    address = f"/console/organisations/keys/{owner.key.pk}/revoke/"
    assert address in staff.browser.get(f"/console/organisations/{owner.organisation.pk}/").text
    staff.browser.post(address)
    assert owner.program.get("/v1/credits").status_code == 401
    assert owner.organisation.events.get(action="key.revoked").actor == staff.user.email


def test_a_deactivated_person_is_signed_out_and_their_keys_are_revoked(staff, owner):
    edit(staff.browser, page_of(owner), is_active=[])
    assert (owner.browser.get("/keys/").status_code, owner.program.get("/v1/credits").status_code) == (302, 401)
    assert AuditEvent.objects.get(action="user.changed").details["active"] is False


def test_an_admin_cannot_lock_themselves_out(staff):
    for name in ("is_active", "is_staff", "is_superuser"):
        assert "your own access" in text(edit(staff.browser, page_of(staff), **{name: []}), f"id_{name}_error")
    assert staff.browser.get("/console/users/").status_code == 200


def test_only_a_superuser_changes_accounts(owner):
    support = person("support@example.com", is_staff=True)
    support.user.user_permissions.set(Permission.objects.all())
    assert support.browser.get("/console/users/").status_code == 403
    for action in ("", "password-link/", "remove-second-factor/"):
        assert support.browser.post(page_of(owner) + action, {"is_superuser": "on"}).status_code == 403


def test_staff_who_may_only_look_change_nothing(model):
    support = person("support@example.com", is_staff=True)
    support.user.user_permissions.set(Permission.objects.filter(codename__startswith="view_"))
    pks = {"console/models/<int:pk>/prices/": model.pk, "console/fleet/pools/<int:pk>/check/": model.pools.get().pk}
    accepted = {
        route
        for route, _ in all_routes()
        if route.startswith("console/")
        and support.browser.post(
            "/" + route.replace("<int:pk>", str(pks.get(route, 1))).replace("<", "").replace(">", "")
        ).status_code
        not in (403, 405)
    }
    assert accepted <= {"console/health/", "console/money/audit/"}  # these only examine


def test_an_admin_makes_a_password_link_for_someone_who_forgot_theirs(client, staff, owner):
    link = text(staff.browser.post(f"{page_of(owner)}password-link/"), "link")
    assert f"Choose a password For {owner.user.email}" in text(client.get(link, follow=True))
    assert AuditEvent.objects.get(action="user.password_link_made").actor == staff.user.email


def test_a_group_gives_its_members_its_permissions_until_it_is_deleted(staff):
    support, permission = person("support@example.com", is_staff=True), Permission.objects.get(codename="view_tier")
    edit(staff.browser, "/console/groups/new/", name="Support", permissions=permission.pk)
    assert "already exists" in text(edit(staff.browser, "/console/groups/new/", name="Support"), "id_name_error")
    edit(staff.browser, page_of(support), groups=(group := Group.objects.get()).pk)
    assert "Support: 1 member, 1 permission." in text(staff.browser.get("/console/groups/"))
    assert support.browser.get("/console/tiers/").status_code == 200
    staff.browser.post(f"/console/groups/{group.pk}/delete/")
    assert support.browser.get("/console/tiers/").status_code == 403
    logged = AuditEvent.objects.filter(action__startswith="group.").order_by("pk")
    assert [event.action for event in logged] == ["group.created", "group.deleted"]


def test_staff_can_add_to_a_group_only_the_permissions_that_they_hold(db):
    clerk = person("hr@example.com", is_staff=True)
    own, other = (Group.objects.create(name=name) for name in ("People", "Money"))
    ids = dict(Permission.objects.values_list("codename", "pk"))
    held, grant = [ids["add_group"], ids["change_group"]], ids["add_grant"]
    own.permissions.set(held)
    other.permissions.set([grant])
    clerk.user.groups.add(own)
    for page, name in ((own.pk, "People"), ("new", "Mine")):
        refused = edit(clerk.browser, f"/console/groups/{page}/", name=name, permissions=[*held, grant])
        assert "Ask a superuser for billing.add_grant" in text(refused, "id_permissions_error")
    edit(clerk.browser, f"/console/groups/{other.pk}/", permissions=[*held, grant])
    assert (own.permissions.count(), other.permissions.count(), Group.objects.count()) == (2, 3, 2)
