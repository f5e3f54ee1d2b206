import json

import pytest

from tests.support.calls import answer

SYSTEM = {"role": "system", "content": "You are an agent. " * 200}


def turns(task, count):
    later = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
    return [
        SYSTEM,
        {"role": "user", "content": "The same preamble."},
        {"role": "user", "content": task},
        *later * count,
    ]


@pytest.fixture
def workers(worker, add_worker):
    return [worker, add_worker(), add_worker(), add_worker()]


def test_conversations_that_open_alike_spread_out_and_each_stays_with_its_worker(api, workers):
    for turn, tasks in enumerate(["abcd", "dcba", "bdac"]):
        for task in tasks:
            assert api.chat(messages=turns(task, turn)).ok
    seen = [[body["messages"][2]["content"] for _, body in each.requests] for each in workers]
    assert sorted(seen) == [[task] * 3 for task in "abcd"]


@pytest.mark.parametrize("named_by", ["prompt_cache_key", "x-claude-code-session-id", "x-session-affinity"])
def test_a_clients_own_id_holds_a_conversation_together(api, workers, named_by):
    for task in "abc":  # as after compacting
        body = {"model": "tiny", "messages": turns(task, 0), named_by: "mine"}
        assert api.post(json.dumps(body), **{named_by: "mine"}).ok
    assert sorted(len(each.requests) for each in workers) == [0, 0, 0, 3]


def test_many_requests_under_one_id_do_not_pile_up(api, workers):
    for each in workers:
        each.script.pause_after = 1
    running = [api.chat(stream=True, prompt_cache_key="everyone") for _ in range(40)]
    assert max(each.running for each in workers) <= 1.25 * 10
    for each in workers:
        each.script.resume.set()
    assert {answer(response).finish_reason for response in running} == {"stop"}


def test_a_stored_conversations_follow_up_reaches_the_worker_that_had_its_last_turn(api, workers):
    last = dict.fromkeys("abcd")
    for tasks in ("abcd", "dcba", "bdac"):
        for task in tasks:
            text = "Go on." if last[task] else task
            last[task] = api.sdk().responses.create(model="tiny", input=text, previous_response_id=last[task]).id
    seen = [[body["messages"][0]["content"] for _, body in each.requests] for each in workers]
    assert sorted(seen) == [[task] * 3 for task in "abcd"]
