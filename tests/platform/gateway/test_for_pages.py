"""What the pages need of the server beside Django."""

import json
import threading

import pytest
import requests

from draftline.accounts import suspension
from draftline.keys import api_keys
from draftline.reports import exports
from draftline.teams import members
from draftline.usage import live_updates
from tests.support.calls import Api, answer, events
from tests.support.waiting import wait_until
from tests.web import routes

pytestmark = pytest.mark.postgres


def cookies_of(person):
    return {name: each.value for name, each in person.browser.cookies.items()}


def test_the_generating_routes_take_a_key_and_never_a_session(gateway, owner):
    owner.give("1")
    for path in routes.GATEWAY:
        assert requests.post(gateway.url + path, json={}, cookies=cookies_of(owner)).status_code == 401
        assert Api(gateway.url, owner.secret).post("{}", path).status_code == 400


def test_a_playground_token_is_charged_to_the_wallet_and_ends_with_its_holders_membership(api, owner, developer):
    theirs = Api(api.url, api_keys.new_playground_token(developer.member))
    cost = answer(theirs.chat()).usage["cost"]
    assert api.balance() == 1 - cost < 1
    members.remove(owner.member, developer.member)
    assert answer(theirs.chat()).status == 401


def test_a_suspended_organisation_is_refused_for_free(api, owner):
    suspension.suspend(owner.organisation, None, reason="Abuse")
    assert "suspended: Abuse" in answer(api.chat()).error["message"]
    assert not owner.organisation.receipts.exists()


def test_marks_are_asked_of_the_worker_and_passed_on(api, worker):
    worker.script.proposers = ("copy", "<b>", "grammar", ["drafter"])
    *chunks, _ = events(api.chat(stream=True, speculation={"marks": True}))
    assert [chunk["choices"][0]["delta"].get("proposer") for chunk in chunks[:4]] == ["grammar", None, "copy", None]
    assert worker.requests[0][1]["speculation"] == {"mode": "exact", "marks": True}
    assert chunks[0]["choices"][0]["delta"]["accepted_text"] == "word word"


def test_many_open_pages_share_a_query_and_learn_of_their_own_changes(gateway, owner, stranger, monkeypatch):
    def ask(ticket=None):
        query = {"ticket": ticket or live_updates.ticket(owner.organisation.pk), "seen": seen}
        return requests.get(gateway.url + live_updates.PATH, query).text

    [seen], queries, read = live_updates.fingerprints([owner.organisation.pk]).values(), [], live_updates.fingerprints
    stranger.give("5")
    with monkeypatch.context() as patch:
        patch.setattr(live_updates, "fingerprints", lambda ids: queries.append(ids) or read(ids))
        patch.setattr("draftline.gateway.lookups.LIVE_UPDATE_SECONDS", 300)
        assert {ask() for _ in range(20)} == {"same"} and len(queries) == 1
    assert ask(f"{owner.organisation.pk}:forged") == "changed"  # which sends the page to show its session
    owner.give("5")
    wait_until(lambda: ask() == "changed", "a live update")


@pytest.fixture
def slow_export(gateway, owner, monkeypatch):
    """Its first rows come at once. What `then` returns follows when `goes_on` is set."""
    goes_on = threading.Event()

    def start(then):
        def rows(*_):
            yield from [range(len(exports.COLUMNS))] * 1000
            assert goes_on.wait(60)
            yield from then()

        monkeypatch.setattr(exports, "rows", rows)
        return requests.get(f"{gateway.url}/requests/export.json", cookies=cookies_of(owner), stream=True)

    yield start, goes_on
    goes_on.set()


def test_an_export_is_sent_while_it_is_being_made(slow_export):
    start, goes_on = slow_export
    pieces = start(then=list).iter_content(None)
    first = next(pieces)
    goes_on.set()
    assert len(json.loads(first + b"".join(pieces))) == 1000


def test_an_export_that_fails_breaks_off_and_does_not_look_whole(slow_export):
    start, goes_on = slow_export
    response = start(then=lambda: 1 / 0)
    goes_on.set()
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        response.json()


def test_an_export_stops_when_its_reader_leaves(gateway, slow_export):
    start, goes_on = slow_export
    start(then=lambda: iter(lambda: range(len(exports.COLUMNS)), None)).close()  # it would never end
    goes_on.set()
    wait_until(lambda: not gateway.config.app.django.lanes.exports._running, "the export to stop")


def test_an_error_page_gives_the_requests_id(gateway):
    missing = requests.get(f"{gateway.url}/nowhere/")
    assert missing.status_code == 404 and missing.headers["x-request-id"] in missing.text
