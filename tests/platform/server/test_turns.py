import asyncio
import itertools
import time
from functools import partial
from types import SimpleNamespace

import pytest

from draftline.core import turnstile
from draftline.server.allowance import Allowance
from draftline.server.known_callers import KnownCallers, credential_in, credential_in_head


def starts(callers, monkeypatch, seconds_a_turn=0, cancelled=()):
    """All arrive in one turn of the loop. Returns those that start in each turn."""
    clock = itertools.count(step=seconds_a_turn)
    monkeypatch.setattr(turnstile, "time", SimpleNamespace(thread_time=lambda: next(clock)))
    gate, turns = turnstile.Turnstile(), [""]

    async def ask(number, caller):
        if number in cancelled:
            asyncio.current_task().cancel()
        await gate.enter(caller.lower(), goes_first=caller.isupper())
        turns[-1] += caller

    async def story():
        asked = asyncio.gather(*itertools.starmap(ask, enumerate(callers)), return_exceptions=True)
        while not asked.done():
            turns.append("")
            await asyncio.sleep(0)
        assert (gate._lines, gate._started) == ({}, {})

    asyncio.run(story())
    return [each for each in turns if each]


def test_a_burst_starts_two_to_a_turn_and_another_caller_at_once(monkeypatch):
    assert starts("aaaaaaabbbc", monkeypatch) == ["aabbc", "aab", "aa", "a"]


def test_long_turns_start_more(monkeypatch):
    assert starts("a" * 12, monkeypatch, seconds_a_turn=0.025) == ["aa", "aaaaaa", "aaaa"]


def test_a_callers_running_requests_go_before_its_new_ones(monkeypatch):
    assert starts("aaaaaA", monkeypatch) == ["aa", "Aa", "aa"]


def test_callers_take_turns_at_an_allowance_which_lets_through_no_more_than_its_time():
    async def story():
        allowance, woken, started = Allowance(), asyncio.Queue(), time.monotonic()
        assert not allowance.must_rest("a", 0.004, pytest.fail)
        assert all(allowance.must_rest(each, 0.01, partial(woken.put_nowait, each)) for each in "aaaaabb")
        return "".join([await woken.get() for _ in range(7)]), time.monotonic() - started

    woken, seconds = asyncio.run(story())
    assert woken == "aababaa" and seconds > 0.06


def test_one_owner_cannot_push_out_others_credentials(monkeypatch):
    monkeypatch.setattr("draftline.server.known_callers.MOST_KNOWN", 3)
    monkeypatch.setattr("draftline.server.known_callers.MOST_OF_ONE_OWNER", 2)
    known = KnownCallers()
    for credential, owner in zip(b"abcde", (1, 2, 2, 2, 2), strict=True):
        known.note(bytes([credential]), owner)
    assert [known.owner_of(bytes([each])) for each in b"abcde"] == [1, None, None, 2, 2]


def test_one_that_is_cancelled_holds_up_none(monkeypatch):
    assert starts("aaaaaa", monkeypatch, cancelled=[2]) == ["aa", "a", "aa"]


@pytest.mark.parametrize("header", [b"authorization", b"x-api-key", b"api-key"])
def test_a_credential_has_no_owner_until_it_has_been_accepted(monkeypatch, header):
    monkeypatch.setattr("draftline.server.known_callers.MOST_KNOWN", 2)
    known = KnownCallers()
    old, key, session = (header, b"a"), (header, b"b"), (b"cookie", b"x=1; draftline_session=c")
    for each in (old, key, session, (b"cookie", b"x=1")):
        known.note(credential_in([each]), "user 1")
    asked = key, (b"cookie", b"draftline_session=c"), old, (b"cookie", b"draftline_session=d"), (b"host", b"b")
    assert [known.owner_of(credential_in([each])) for each in asked] == ["user 1"] * 2 + [None] * 3


def test_a_credential_is_found_alike_in_a_head_that_has_not_been_parsed():
    head = b"POST / HTTP/1.1\r\nX-Api-Key:  a b\r\nCookie: draftline_session=c\r\nb: cookie: d\r\n\r\n\napi-key: e"
    assert (
        credential_in_head(head) == credential_in([(b"x-api-key", b"a b"), (b"cookie", b"draftline_session=c")]) != b""
    )
