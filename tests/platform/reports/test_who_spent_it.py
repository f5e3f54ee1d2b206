import csv
from datetime import timedelta

import pytest

from draftline.usage import labels, retention, rollups
from tests.platform.gateway.conftest import api, gateway, penniless, worker  # noqa: F401
from tests.support.calls import HELLO
from tests.support.past import LAST_MONTH, THIS_MONTH, on_day
from tests.web.reading import downloaded, text

pytestmark = pytest.mark.postgres


def requests_by(person, group_by, **query):
    found = person.browser.get("/api/v1/usage", {"group_by": group_by, **query}).json()["data"]
    assert sum(group["cost"] for group in found["groups"]) == pytest.approx(found["total"]["cost"])
    return {"/".join(str(each[name]) for name in group_by.split(",")): each["requests"] for each in found["groups"]}


@pytest.mark.parametrize("rolls_up", [False, True])
def test_usage_groups_by_owner_user_and_tag_over_any_days(owner, developer, stranger, rolls_up):
    with on_day(5):
        for each in (owner, stranger):
            each.give("5")
            each.spend(user="ann", tag="search")
    with on_day(20):
        developer.spend(user="bob", tag="search")
    developer.spend(user="ann", tag="=SUM(A1)")
    owner.spend()
    if rolls_up:
        rollups.roll_up()
    since = {"start": LAST_MONTH.isoformat()}
    assert requests_by(owner, "owner", **since) == {"owner@example.com": 2, "developer@example.com": 2}
    assert requests_by(owner, "user", **since) == {"ann": 2, "bob": 1, "None": 1}
    assert requests_by(owner, "user", key=developer.key.pk, **since) == {"ann": 1, "bob": 1}
    assert requests_by(owner, "tag,user", start=LAST_MONTH + timedelta(days=9), end=THIS_MONTH - timedelta(1)) == {
        "search/bob": 1
    }
    assert requests_by(owner, "user", end=LAST_MONTH + timedelta(days=9), **since) == {"ann": 1}
    for address in (f"/api/v1/usage.csv?group_by=tag&start={THIS_MONTH:%Y-%m-%d}", "/spend/export.csv?by=tag"):
        rows = list(csv.reader(downloaded(owner.browser.get(address)).splitlines()))
        assert [(row[0], row[-1]) for row in rows[1:]] == [("", "0.0002"), ("'=SUM(A1)", "0.0002")]
    assert "developer@example.com ann 1 100 50 $0.0002" in text(
        owner.browser.get("/spend/?by=owner&then=user"), "spend"
    )
    assert "developer@example.com" in downloaded(owner.browser.get("/requests/export.csv"))


def test_past_the_limits_they_are_other_and_still_charged(owner, monkeypatch):
    monkeypatch.setitem(labels.MOST_A_MONTH, "user", 2)
    owner.give("5")
    for user in ("x" * 129, "a", "b", "c", "a"):
        owner.spend(user=user)
    assert requests_by(owner, "user") == {"a": 2, "b": 1, "other": 2}
    rollups.roll_up()
    for user in ("d", "b"):
        owner.spend(user=user)
    assert requests_by(owner, "user") == {"a": 2, "b": 2, "other": 3}
    assert owner.balance().spent_nanos == 7 * 200_000


def test_a_tag_comes_from_a_header(api, owner):  # noqa: F811
    for tag in ("équipe", "x" * 65):
        api.post(
            b'{"model": "tiny", "messages": %s}' % str(HELLO).replace("'", '"').encode(),
            **{labels.TAG_HEADER: tag.encode()},
        )
    assert requests_by(owner, "tag") == {"équipe": 1, "other": 1}
    assert owner.browser.get("/api/v1/requests").json()["data"][1]["tag"] == "équipe"


@pytest.mark.parametrize("query", ["group_by=user&period=hour", "group_by=tag,drafter", "group_by=owner&drafter=none"])
def test_what_is_not_known_by_user_is_refused(owner, query):
    assert owner.browser.get(f"/api/v1/usage?{query}").json()["error"]["param"] == "group_by"


def test_a_month_past_retention_is_not_shown_as_empty(owner, settings):
    with on_day(5):
        owner.give("5")
        owner.spend(user="ann")
    rollups.roll_up()
    settings.RETENTION_DAYS = 0
    retention.delete_old_usage()
    assert "kept only from" in text(owner.browser.get("/spend/", {"month": f"{LAST_MONTH:%Y-%m}"}))
    refused = owner.browser.get("/api/v1/usage", {"group_by": "user", "start": LAST_MONTH.isoformat()})
    assert refused.json()["error"]["code"] == "not_kept"


def test_long_users_that_begin_alike_stay_apart_and_are_found(api, owner):  # noqa: F811
    users = ["é" * 512, "é" * 512 + "a", "é" * 512 + "b"]
    ids = [api.chat(user=user).headers["x-request-id"] for user in users]
    for user, request_id in zip(users, ids, strict=True):
        [found] = owner.browser.get("/api/v1/requests", {"q": user}).json()["data"]
        assert (found["request_id"], len(found["user"])) == (request_id, 512)
        page = owner.browser.get("/requests/", {"q": user}).text
        assert [each for each in ids if each in page] == [request_id]
