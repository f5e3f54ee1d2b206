import json

import pytest
from typer.testing import CliRunner

from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from draftline.usage import audit, rollups

pytestmark = pytest.mark.postgres


@pytest.fixture
def admin(pool, monkeypatch):
    monkeypatch.setattr("draftline.core.startup.open_database", lambda: None)  # the test's database is open already

    def admin(*arguments):
        result = CliRunner().invoke(app, ["admin", *map(str, arguments), "--pool", "main"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else " ".join(result.stdout.split())

    return admin


def test_staff_add_list_roll_out_and_roll_back_from_the_command_line(admin, add, folder):
    add(low=0.9)
    assert "roll-out 2 --pool main --unjudged" in admin("add-drafter", folder)
    assert admin("add-drafter", "acme/drafter@abc123", "--json")["hub_id"] == "acme/drafter@abc123"
    assert admin("roll-out", 2, "--unjudged", "--wait") == "The pool main has main:v2."
    assert "1 rejected 1.30x (0.90 to 1.40) own 3.00" in admin("list-drafters")
    [listed] = admin("list-drafters", "--json")["pools"]
    assert (listed["current"], [len(each["files"] or ()) for each in listed["versions"]]) == (2, [0, 2, 0])
    assert admin("roll-back", "--wait", "--json")["current"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["roll-out", 7], "no drafter version 7"), (["add-drafter", "tests/misspelt"], "is not a folder")],
)
def test_a_mistake_is_named(admin, arguments, cause):
    with pytest.raises(DraftlineError, match=cause):
        admin(*arguments)


def test_staff_do_the_same_through_the_routes(pool, staff):
    def call(method, route, body=None):
        response = getattr(staff.browser, method)(f"/api/v1/pools/{pool.pk}/{route}", body, "application/json")
        return response.status_code, response.json().get("data") or response.json()["error"]["code"]

    assert call("post", "drafters", {"hub_id": "/etc"}) == (400, "invalid_request")
    assert call("post", "drafters", {"hub_id": "acme/drafter"})[0] == 201
    assert call("post", "roll-out", {"version": 2}) == (404, "not_found")
    assert call("post", "roll-out", {"version": 1}) == (409, "unjudged_drafter")
    assert call("post", "roll-out", {"version": 1, "unjudged": True})[0] == 202
    assert call("get", "roll-out")[1]["rollout"]["version"] == 1
    assert call("get", "drafters")[1][0]["name"] == "main:v1"
    assert call("post", "roll-back")[1]["current"] is None
    assert call("post", "roll-back") == (409, "nothing_to_roll_back")


def test_usage_gives_speed_by_key_model_and_drafter_before_and_after_rolling_up(owner, stranger):
    def usage(**query):
        return owner.browser.get("/api/v1/usage", query).json()["data"]

    for person in (owner, stranger):
        person.give("1")
        person.spend(drafter="main:v1", steps=10, accepted=10, decode_tokens=40, decode_ms=1000)
        person.spend(drafter="main:v2", steps=10, accepted=30, decode_tokens=80, decode_ms=1000)
        rollups.roll_up()
        person.spend(drafter="main:v2", steps=10, accepted=20, decode_tokens=60, decode_ms=1000)
        person.spend(model="other")
    for _ in range(2):
        groups = usage(group_by="key,model,drafter")["groups"]
        shown = [[each[name] for name in ("drafter", "acceptance_length", "tokens_per_second")] for each in groups]
        assert shown == [["main:v2", 3.5, 70], [None, None, None], ["main:v1", 2, 40]]
        assert {each["key"] for each in groups} == {owner.key.pk}
        assert [(each["model"], each["requests"]) for each in usage(group_by="model")["groups"]] == [
            ("tiny", 3),
            ("other", 1),
        ]
        assert [usage(drafter=name)["total"]["requests"] for name in ("main:v2", "none")] == [2, 1]
        assert audit.check_books().faults == []
        rollups.roll_up()
    assert owner.browser.get("/api/v1/usage", {"group_by": "pool"}).json()["error"]["param"] == "group_by"
