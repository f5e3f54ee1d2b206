"""Stop strings end the answer's text, whether the worker applies them or the gateway must."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftline.fleet.models import Pool
from draftline.gateway.generation.stop_strings import Matcher
from draftline.protocol.types import CallDelta, Logprob, StreamEvent
from tests.support.formats import CHAT, COMPLETIONS, MESSAGES, choices_of, last_sent
from tests.support.waiting import wait_until

TEXT = "one two three four five six seven eight nine ten"  # in chunks of three words
UNUSED = [f"<{number}>" for number in range(15)]
THINKING = {"thinking": {"type": "enabled"}}


def test_sixteen_work_on_a_stock_vllm_which_is_stopped_and_charged_only_so_far(api, worker, stream):
    worker.script.text, worker.script.pause_after = TEXT, 2
    for wire, field, end in [
        (CHAT, "stop", "stop"),
        (COMPLETIONS, "stop", "stop"),
        (MESSAGES, "stop_sequences", "stop_sequence"),
    ]:
        reply = wire.ask(api, stream=stream, **{field: [*UNUSED, "ee fo"]})
        assert (reply.text, reply.end, reply.usage["cost"]) == ("one two thr", end, Decimal("0.000018"))
    assert "ee fo" in [event.get("delta", event).get("stop_sequence") for event in reply.events]
    wait_until(lambda: worker.dropped == 3, "the worker to stop")


def test_what_a_draft_added_after_the_stop_string_is_free(api, worker):
    worker.script.text, counts = TEXT, []
    for worker.script.tokens_a_chunk in (1, 2, 3, 4, 100):
        counts.append(CHAT.ask(api, stop=[*UNUSED, "ee fo"]).usage["completion_tokens"])
    assert counts == [4] * 5


def test_a_server_that_counts_only_at_its_end_is_not_paid_for_more_than_it_made(api, worker):
    worker.script.counts, worker.script.tokens_a_chunk = "at the end", 1
    worker.script.text = "internationalisation " * 20 + "END more words"
    assert CHAT.ask(api, stop="END").usage["completion_tokens"] == 21


def test_reasoning_is_not_searched(api, worker, stream):
    worker.script.text, worker.script.reasoning_tokens = "one hmm two", 4
    assert CHAT.ask(api, stream=stream, stop="hmm").text == "one "
    reply = MESSAGES.ask(api, stream=stream, stop_sequences=["hmm"], **THINKING)
    assert (reply.text, reply.end, reply.usage["output_tokens"]) == ("one ", "stop_sequence", 6)


def test_they_are_left_to_the_worker_only_where_it_would_be_right(api, worker):
    for wire, fields, is_left in [
        (CHAT, {"stop": UNUSED[:4], "enable_thinking": False}, True),
        (CHAT, {"stop": "x", "enable_thinking": False, "tools": [CHAT.tool]}, False),
        (CHAT, {"stop": "x"}, False),
        (MESSAGES, {"stop_sequences": ["x"]}, True),
        (COMPLETIONS, {"stop": UNUSED[:4]}, True),
    ]:
        assert wire.ask(api, **fields).error is None
        assert ("stop" in last_sent(worker)) == is_left, fields


def test_a_model_with_no_switch_is_trusted_until_it_is_seen_to_reason(api, worker):
    Pool.objects.update(thinking_switch="")
    CHAT.ask(api, stop="hmm")
    assert last_sent(worker)["stop"] == ["hmm"]
    worker.script.reasoning_tokens = 2
    CHAT.ask(api)
    assert CHAT.ask(api, stop="hmm").text == "word " * 12


def test_what_only_began_like_one_is_sent_however_the_answer_ends(api, worker, stream):
    for limit, end in [(1000, "stop"), (6, "length")]:
        reply = CHAT.ask(api, stream=stream, stop="word word !", max_tokens=limit)
        assert (reply.text, reply.end) == ("word " * min(12, limit), end)


@pytest.mark.parametrize("counts", ["running", "at the end", "after each choice"])
def test_each_choice_stops_for_itself_and_an_echoed_prompt_is_not_searched(api, worker, counts):
    worker.script.counts, worker.script.text = counts, TEXT
    reply = COMPLETIONS.ask(api, prompt=["five a ", "b "], n=2, echo=True, stop=[*UNUSED, "five"])
    texts = [prompt + "one two three four " for prompt in ("five a ", "five a ", "b ", "b ")]
    assert choices_of(reply) == [(text, "stop") for text in texts]
    assert reply.usage["completion_tokens"] <= 4 * 7  # two chunks each, which by their bytes look like seven tokens


def test_logprobs_end_with_the_text(api, worker):
    worker.script.text = TEXT
    [choice] = api.chat(stop="three four", logprobs=True).json()["choices"]
    assert [each["token"] for each in choice["logprobs"]["content"]] == ["one ", "two "]


def test_a_tool_call_is_not_searched_and_does_not_overtake_text():
    matcher, text, call = (
        Matcher(["ab"]),
        StreamEvent(text="a", size=1),
        StreamEvent(calls=[CallDelta(0, "ab")], size=2),
    )
    assert (matcher.add(text), matcher.add(call)) == ([], [text, call])
    assert (len(matcher.add(StreamEvent(text="b", size=1))), matcher.found) == (1, None)


_words = st.text("abé", min_size=1, max_size=4)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.lists(_words, min_size=1, max_size=3), max_size=6), st.lists(_words, min_size=1, max_size=3))
def test_the_answer_does_not_depend_on_its_chunks(chunks, stops):
    matcher, passed = Matcher(stops), []
    for tokens in chunks:
        if not matcher.found:
            passed += matcher.add(
                StreamEvent(text="".join(tokens), logprobs=[Logprob(each, -1) for each in tokens], size=1)
            )
    passed += matcher.flush()

    tokens = [token for chunk in chunks for token in chunk]
    whole = "".join(tokens)
    ends = ((stop, whole[:end]) for end in range(len(whole) + 1) for stop in stops)
    found, text = next(((stop, text.removesuffix(stop)) for stop, text in ends if text.endswith(stop)), (None, whole))
    assert (matcher.found, "".join(event.text for event in passed)) == (found, text)
    begun = [token for at, token in enumerate(tokens) if len("".join(tokens[:at])) < len(text)]
    assert [logprob.token for event in passed for logprob in event.logprobs] == begun
