"""Copy drafts in real vLLM, beside a worker that has the same drafter and does not copy."""

import inspect
import shlex
import string
import textwrap

import pytest

from tests.engines.shop import ask
from tests.engines.test_vllm_same_text import (
    SETTINGS,
    acceptance,
    among_unseeded,
    chances_of_three_tokens,
    chats,
    p_value,
    together,
)

pytestmark = [pytest.mark.process, pytest.mark.timeout(1800)]


def edit_of(function):
    wish = f"Rename the function to `{function.__name__}_new`, and give the whole code again."
    return [{"role": "user", "content": f"```python\n{inspect.getsource(function)}```\n{wish}"}]


EDITS = [edit_of(function) for function in (textwrap.fill, textwrap.shorten, shlex.quote, string.capwords)]


@pytest.fixture(scope="module")
def api(fleet):
    with fleet.worker("drafted") as copying, fleet.worker("alone", VLLM_PLUGINS="") as alone:
        fleet.offer("alone", "alone")
        copying.wait(), alone.wait()
        yield fleet.customer()


def gain(name, copying, alone):
    """How much longer copies make the acceptance length. The texts must be the same."""
    assert [reply.text for reply in copying] == [reply.text for reply in alone]
    longer, shorter = (acceptance([reply.usage["speculation"] for reply in each]) for each in (copying, alone))
    print(f"{name}: acceptance length {longer:.2f} with copies, {shorter:.2f} without")
    return longer / shorter


@pytest.mark.parametrize(("name", "prompts", "least"), [("edits", EDITS, 1.3), ("code", chats("code", 4), 0.95)])
def test_greedy_text_is_the_same_and_an_edit_takes_fewer_steps(api, name, prompts, least):
    requests = [{"messages": messages, "max_tokens": 64} for messages in prompts]
    assert gain(name, together(api, requests), together(api, requests, model="alone")) > least


def test_seeded_text_is_the_same(api):
    requests = [
        {"prompt": inspect.getsource(textwrap.fill) * 2 + "def fill(", "seed": seed, "max_tokens": 32, **settings}
        for seed, settings in enumerate(SETTINGS[:4])
    ]
    requests.append({"messages": EDITS[0], "seed": 7, "max_tokens": 16, **SETTINGS[7]})  # with a schema
    assert gain("seeded", among_unseeded(api, requests), together(api, requests, model="alone")) > 1


def test_another_requests_text_is_never_a_draft(fleet, api):
    prompt = "The keeper of the lighthouse wrote in his diary:"
    before = ask(api, prompt=prompt, max_tokens=12)
    # This leaves the answer in the slot that the next request takes, both in its place and further on.
    copied = ask(fleet.customer(), prompt=(prompt + before.text + "\n") * 3 + prompt, max_tokens=12)
    after = ask(api, prompt=prompt, max_tokens=12)
    steps = [reply.usage["speculation"]["steps"] for reply in (before, copied, after)]
    assert before.text == copied.text == after.text
    assert steps[0] == steps[2] > steps[1]


def test_without_a_seed_copied_tokens_follow_the_targets_distribution(fleet):
    prompt, top_k = "Passwords: zebra mango quartz violin lamp tiger spoon\nAgain: zebra mango quartz violin", 3
    with fleet.worker("short", vllm=["--speculative-config.num_speculative_tokens", "2"]) as worker:
        fleet.offer("short", "short")
        worker.wait()
        requests = [{"prompt": prompt, "temperature": 2, "top_k": top_k}] * 200
        replies = together(fleet.customer(), requests, model="short", max_tokens=3, logprobs=0)
    seen = [tuple(token for token, _ in reply.choices[0].logprobs) for reply in replies]
    accepted = sum(reply.usage["speculation"]["accepted"] > 0 for reply in replies)
    chances, too_cold = (chances_of_three_tokens(prompt, temperature, top_k) for temperature in (2, 1))
    print(f"p = {p_value(seen, chances, 1):.3f} and {p_value(seen, chances, 2):.3f}; {accepted} had a draft accepted")
    assert 20 < accepted < 180, "both accepted and rejected drafts must be common"
    assert min(p_value(seen, chances, 1), p_value(seen, chances, 2)) > 0.001 > p_value(seen, too_cold, 2)
