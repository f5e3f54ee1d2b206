import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftline_inference.engine.generation import Generation
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.engine.sampling import Draft
from draftline_inference.engine.scheduler import Scheduler
from draftline_inference.networks.cache import PAGE_TOKENS
from draftline_inference.text.stream import Detokenizer, TextStream

END = 0


def of_bytes():
    return Detokenizer(lambda token: bytes([token]))


def generation(prompt_length=3, max_tokens=None, stop=(), context_length=1000):
    request = Request([1] * prompt_length, GREEDY, max_tokens)
    text = TextStream(of_bytes(), stop)
    return Generation(request, None, text, end_tokens=frozenset([END]), context_length=context_length, block_size=8)


@pytest.mark.parametrize(
    ("limits", "block", "text", "tokens", "reason"),
    [
        ({}, b"bc\0de", "abc", 4, "stop"),
        ({"stop": ["cd"]}, b"bcdef", "ab", 4, "stop"),
        ({"max_tokens": 3}, b"bcdef", "abc", 3, "length"),
        ({"max_tokens": 32_000, "context_length": 5}, b"bcdef", "ab", 2, "length"),
        ({"max_tokens": 3, "stop": ["cx"]}, b"bcdef", "abc", 3, "length"),
        ({"max_tokens": 3}, "bé".encode(), "ab", 3, "length"),
    ],
)
def test_nothing_past_the_end_of_an_answer_is_sent_or_counted(limits, block, text, tokens, reason):
    answering = generation(**limits)
    first, last = answering.extend(b"a", Draft()), answering.extend(block, Draft([0] * 7))
    assert (first.text + last.text, last.completion_tokens, last.finish_reason) == (text, tokens, reason)
    assert (last.speculation.steps, last.speculation.accepted) == (1, tokens - 2)


@settings(derandomize=True, deadline=None)
@given(st.text("ab é€🌊", max_size=30), st.lists(st.text("ab é€🌊", min_size=1, max_size=3), max_size=3))
def test_streamed_text_is_the_whole_text_up_to_the_first_stop_string(text, stop):
    stream, sent = TextStream(of_bytes(), stop), ""
    for byte in text.encode():
        sent += stream.push(byte).content
        if stream.stopped:
            break
    ends = sorted((text.index(string) + len(string), text.index(string)) for string in stop if string in text)
    assert sent + stream.finish().content == (text[: ends[0][1]] if ends else text)


@settings(derandomize=True, deadline=None)
@given(st.text("ab", max_size=40), st.lists(st.text("ab", min_size=5, max_size=12), min_size=1, max_size=3))
def test_only_what_may_begin_a_stop_string_is_held_back(text, stop):
    stream, sent = TextStream(of_bytes(), stop), ""
    for end, byte in enumerate(text.encode(), 1):
        sent += stream.push(byte).content
        assert bool(stream.stopped) == text[:end].endswith(tuple(stop))
        if stream.stopped:
            break
        assert len(sent) == next(at for at in range(end + 1) if any(each.startswith(text[at:end]) for each in stop))


def test_a_character_costs_little_however_much_of_a_stop_string_had_matched():
    class Counted(str):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    stream = TextStream(of_bytes(), [stop := Counted("a" * 100_000)])
    assert not any(stream.push(byte).content for byte in b"a" * 2000)
    stop.reads = 0
    assert stream.push(ord("b")).content == "a" * 2000 + "b"
    assert 0 < stop.reads < 10


def test_the_real_tokenizers_pieces_never_split_a_character(real_model):
    text, tokenizer = "naïve 🧑‍🚀 日本語 ok", real_model.tokenizer
    tokens, stream = tokenizer.encode(text), TextStream(Detokenizer(tokenizer.visible_bytes), ())
    assert any("\ufffd" in tokenizer.decode([token]) for token in tokens)
    assert "".join(stream.push(token).content for token in tokens) == text


def scheduler_of(generations, max_running=8, cache_tokens=10_000):
    scheduler = Scheduler(max_running, cache_tokens // PAGE_TOKENS, prompt_tokens=128)
    for each in generations:
        scheduler.add(each)
    return scheduler


def test_a_long_prompt_shares_each_pass_with_the_others():
    long, short, decoding = generation(900), generation(10), generation(1)
    reads = scheduler_of([long, short, decoding]).schedule().scheduled
    assert reads == {long: 128 - 10, short: 10, decoding: 1}


def test_requests_past_the_limit_wait_their_turn():
    first, second, third = generation(), generation(), generation()
    scheduler = scheduler_of([first, second, third], max_running=1)
    assert list(scheduler.schedule().scheduled) == [first]
    scheduler.remove(first)
    assert list(scheduler.schedule().scheduled) == [second]


def test_when_the_cache_fills_the_newest_request_gives_way():
    old, new = generation(100), generation(100)
    scheduler = scheduler_of([old, new], cache_tokens=256)
    assert set(scheduler.schedule().scheduled) == {old, new}
    new.computed = 100
    old.extend(b"x" * 30, Draft())
    plan = scheduler.schedule()
    assert (list(plan.scheduled), plan.evicted, new.computed, list(scheduler.waiting)) == ([old], [new], 0, [new])
