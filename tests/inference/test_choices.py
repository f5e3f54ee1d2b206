"""Several choices, several prompts, echo and logprobs, through the worker."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.inference.serving import ASK, COMPLETIONS, METERED

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of /v1/completions

SEEDED = ASK | {"temperature": 1, "seed": 5}
PLAIN = {"model": "tiny", "temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def reference(tiny_target):
    model = AutoModelForCausalLM.from_pretrained(tiny_target).requires_grad_(False)
    return lambda tokens: model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def test_with_a_seed_the_first_choice_is_the_single_answer_and_the_others_differ(worker):
    choices = worker.sdk.chat.completions.create(**SEEDED, n=3).choices
    assert [choice.index for choice in choices] == [0, 1, 2]
    assert choices[0].message.content == worker.text(SEEDED)
    assert len({choice.message.content for choice in choices}) == 3


def test_choices_are_interleaved_and_counted_apart_and_then_summed(worker):
    *chunks, totals = worker.events(SEEDED | METERED | {"n": 3})
    prompt_tokens = worker.post(ASK, "/tokenize").json()["count"]
    order = [chunk["choices"][0]["index"] for chunk in chunks]
    assert order != sorted(order)
    for index in range(3):
        own = [chunk for chunk in chunks if chunk["choices"][0]["index"] == index]
        counts = [chunk["usage"]["completion_tokens"] for chunk in own]
        assert counts == sorted(set(counts)) and (counts[0], counts[-1]) == (0, 16)
        assert own[0]["choices"][0]["delta"]["role"] == "assistant"
        assert {chunk["usage"]["prompt_tokens"] for chunk in own} == {prompt_tokens}
    assert (totals["usage"]["prompt_tokens"], totals["usage"]["completion_tokens"]) == (prompt_tokens, 48)
    figures = [chunk["metrics"]["speculative_decoding"] for chunk in [*chunks, totals] if "metrics" in chunk]
    steps = [each["num_spec_steps"] for each in figures]
    assert steps == sorted(steps) and 3 + steps[-1] + figures[-1]["num_accepted_draft_tokens"] == 48


def test_far_more_choices_than_run_at_once_wait_their_turn(worker):
    reply = worker.sdk.completions.create(model="tiny", prompt="a", n=128, max_tokens=1)
    assert [choice.index for choice in reply.choices] == list(range(128))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (1, 128)


@pytest.mark.parametrize("prompts", [["a", "bcd"], [[5], [6, 7, 8]]])
def test_each_prompt_of_a_list_has_its_own_choices_and_is_counted_once(worker, prompts):
    alone = [worker.sdk.completions.create(**PLAIN, prompt=prompt).choices[0].text for prompt in prompts]
    reply = worker.sdk.completions.create(**PLAIN, prompt=prompts, n=2)
    assert [choice.text for choice in reply.choices] == [alone[0], alone[0], alone[1], alone[1]]
    *chunks, totals = worker.events(PLAIN | METERED | {"prompt": prompts, "n": 2}, COMPLETIONS)
    sizes = {(chunk["choices"][0]["index"], chunk["usage"]["prompt_tokens"]) for chunk in chunks}
    assert sizes == {(0, 1), (1, 1), (2, 3), (3, 3)}
    assert totals["usage"] == {
        "prompt_tokens": 4,
        "completion_tokens": 32,
        "total_tokens": 36,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


@pytest.mark.parametrize("extra", [{"prompt": ["a"] * 9, "n": 128}, {"prompt": ["a", ""]}, {"prompt": ["a", 5]}])
def test_a_bad_list_of_prompts_is_refused(worker, extra):
    assert worker.post(PLAIN | extra, COMPLETIONS).json()["error"]["param"] == "prompt"


def test_echo_starts_the_answer_with_the_prompt(worker, tiny_model):
    answer = worker.sdk.completions.create(**PLAIN, prompt="Count").choices[0].text
    for prompt in ("Count", tiny_model.tokenizer.encode("Count")):
        chunks = worker.sdk.completions.create(**PLAIN, prompt=prompt, echo=True, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == "Count" + answer


def test_a_prompt_alone_is_scored_as_transformers_scores_it(worker, tiny_model, reference):
    text = "Longer than one pass reads. " * 11
    tokens = tiny_model.tokenizer.encode(text)
    reply = worker.sdk.completions.create(model="tiny", prompt=tokens, echo=True, max_tokens=0, logprobs=2)
    [choice] = reply.choices
    assert (choice.text, choice.finish_reason, reply.usage.completion_tokens) == (text, "length", 0)
    assert (choice.logprobs.tokens, choice.logprobs.text_offset) == (list(text), list(range(len(text))))
    assert choice.logprobs.token_logprobs[0] is choice.logprobs.top_logprobs[0] is None
    expected = reference(tokens)[:-1]
    own = expected[range(len(expected)), tokens[1:]]
    assert choice.logprobs.token_logprobs[1:] == pytest.approx(own.tolist(), abs=1e-3)
    best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
    assert best == pytest.approx(expected.max(-1).values.tolist(), abs=1e-3)


def test_chat_logprobs_are_the_targets_own_whatever_the_settings(worker, tiny_model, reference):
    settings = {"temperature": 0.5, "seed": 1, "frequency_penalty": 1, "logit_bias": {"7": 3}}
    [choice] = worker.sdk.chat.completions.create(**ASK | settings, logprobs=True, top_logprobs=3).choices
    entries, prompt = choice.logprobs.content, worker.post(ASK, "/tokenize").json()["tokens"]
    token_of = {tiny_model.token_table.decode_bytes([token]): token for token in range(258)}
    answer = [token_of[bytes(entry.bytes)] for entry in entries]
    assert len(answer) == 16 and tiny_model.tokenizer.decode(answer).startswith(choice.message.content)
    for entry, token, row in zip(entries, answer, reference(prompt + answer)[len(prompt) - 1 : -1], strict=True):
        assert entry.logprob == pytest.approx(row[token].item(), abs=1e-3)
        assert [token_of[bytes(rival.bytes)] for rival in entry.top_logprobs] == row.topk(3).indices.tolist()


def test_a_count_as_a_chats_logprobs_gives_that_many_alternatives(worker):
    assert len(worker.post(ASK | {"logprobs": 2}).json()["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 2


@pytest.mark.parametrize(
    "field", [{"guided_regex": "a"}, {"skip_special_tokens": False}, {"typical_p": 0.5}, {"top_logprobs": 2}]
)
def test_a_field_that_would_change_the_answer_is_refused_by_name(worker, field):
    assert [worker.post(PLAIN | {"prompt": "a"} | field, COMPLETIONS).json()["error"]["param"]] == list(field)


def test_no_logprob_is_sent_past_a_cut(worker):
    stops = {character for character in worker.text(ASK) if character.isascii()}
    assert stops
    for stop in stops:
        reply = worker.sdk.chat.completions.create(**ASK, stop=stop, logprobs=True)
        entries = reply.choices[0].logprobs.content
        assert (len(entries), entries[-1].token) == (reply.usage.completion_tokens, stop)
