import pytest
from django.core.management import call_command
from django.test import Client

from draftline.accounts.models import ApiKey, AuditEvent


@pytest.mark.parametrize(
    "route", ["keys", "keys/1", "ledger", "requests", "usage", "limits", "notices", "statements", "statements/2027-01"]
)
def test_neither_a_visitor_nor_an_api_key_gets_in(owner, client, route):
    for caller in (client, owner.program):
        response = caller.get(f"/api/v1/{route}")
        assert (response.status_code, response.json()["error"]["code"]) == (403, "permission_denied")


def test_a_key_is_shown_once_and_stored_hashed(owner):
    created = owner.browser.post("/api/v1/keys", {"name": " CI\n key "}, "application/json").json()["data"]
    assert created["name"] == "CI key"
    assert Client(headers={"x-api-key": created["secret"]}).get("/v1/credits").status_code == 200
    stored = [
        list(ApiKey.objects.values()),
        list(AuditEvent.objects.values()),
        owner.browser.get("/api/v1/keys").json(),
    ]
    assert created["secret"][7:-4] not in str(stored)


@pytest.mark.parametrize("name", ["", "  ", "a\0b", "x" * 101, None, ["a"]])
def test_a_bad_name_is_refused(owner, name):
    response = owner.browser.post("/api/v1/keys", {"name": name}, "application/json")
    assert (response.status_code, response.json()["error"]["param"]) == (400, "name")


def test_only_its_organisation_can_see_or_revoke_a_key(owner, stranger):
    route = f"/api/v1/keys/{owner.key.pk}"
    assert [stranger.browser.get(route).status_code, stranger.browser.delete(route).status_code] == [404, 404]
    assert owner.program.get("/v1/credits").status_code == 200
    assert owner.browser.delete(route).status_code == 204
    assert owner.program.get("/v1/credits").status_code == 401


def test_a_change_needs_a_csrf_token(owner):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(owner.user)
    assert browser.post("/api/v1/keys", {"name": "forged"}, "application/json").status_code == 403


@pytest.mark.parametrize(("route", "field", "count"), [("requests", "id", 5), ("ledger", "reference", 6)])
def test_a_list_is_paged_by_cursor_and_private(owner, stranger, route, field, count):
    owner.give("1")
    for _ in range(5):
        owner.spend()
    seen, link = [], f"/api/v1/{route}?limit=2"
    while link:
        page = owner.browser.get(link).json()
        seen, link = seen + [row[field] for row in page["data"]], page["next"]
    assert len(seen) == len(set(seen)) == count
    assert stranger.browser.get(f"/api/v1/{route}").json()["data"] == []


def test_usage_includes_the_request_that_has_just_finished(owner):
    owner.give("1")
    owner.spend()
    usage = owner.browser.get("/api/v1/usage?period=day").json()["data"]
    assert (len(usage["buckets"]), usage["total"]["cost"], usage["total"]["completion_tokens"]) == (30, 0.0002, 50)


@pytest.mark.parametrize(
    ("query", "param"),
    [
        ("period=year", "period"),
        ("start=soon", "start"),
        ("end=0001-01-01", "end"),
        ("start=2026-02-01&end=2026-01-01", "end"),
        ("start=2001-01-01&period=minute", "period"),
        ("model=a%00b", "model"),
        (f"key={10**30}", "key"),
    ],
)
def test_a_bad_range_names_its_field(owner, query, param):
    response = owner.browser.get(f"/api/v1/usage?{query}")
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_the_schema_is_valid_and_describes_the_routes(db, client, tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    assert {"/v1/credits", "/api/v1/keys", "/api/v1/usage"} <= client.get("/api/v1/schema").json()["paths"].keys()


@pytest.mark.parametrize("cursor", ["cD1hYmM=", "not base64", "cD0AIA=="])
def test_a_cursor_that_is_not_ours_is_refused(owner, cursor):
    assert owner.browser.get("/api/v1/keys", {"cursor": cursor}).json()["error"]["param"] == "cursor"
