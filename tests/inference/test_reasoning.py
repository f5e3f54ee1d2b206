"""A model that thinks: its reasoning is set apart, and bounded."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.model import load_model
from draftline_inference.text.markup import Markup, Parts, Splitter
from tests.inference import tiny
from tests.inference.serving import ASK, COMPLETIONS, METERED, serving
from tests.inference.test_tools import ROME, WEATHER, written

# As in Qwen3, the model opens its own thought. With an effort the template does, as DeepSeek-R1's does.
TEMPLATE = tiny.TEMPLATE + (
    "{% if enable_thinking is false %}<think></think>\n{% elif reasoning_effort %}<think>\n{% endif %}"
)
OPENINGS = pytest.mark.parametrize(("opening", "fields"), [("<think>\n", {}), ("", {"reasoning_effort": "low"})])
YES = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": "yes"}}}}


@pytest.fixture(scope="module")
def thinker(tmp_path_factory, tiny_target, trained_drafter):
    folder = shutil.copytree(tiny_target, tmp_path_factory.mktemp("thinker") / "target")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": tiny.END}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1024}))
    return load_model(str(folder), str(trained_drafter), "cpu")


@pytest.fixture(scope="module")
def worker(thinker):
    with serving(thinker) as client:
        yield client


@pytest.fixture
def answer(worker, thinker, monkeypatch):
    """Of a model that writes the given text wherever it may. It is the same streamed, and without the drafter."""
    steer = LogitsProcessors._apply

    def wanting(text, **fields):
        wanted = thinker.tokenizer.encode(text)

        def leaning(processors, raw):
            logits, position = steer(processors, raw), processors._counts.sum()
            logits[wanted[position : position + 1]] += 200
            logits[tiny.END] += 100
            return logits

        monkeypatch.setattr(LogitsProcessors, "_apply", leaning)
        body = ASK | {"max_tokens": 200, "presence_penalty": 0.1} | fields
        [choice] = worker.post(body).json()["choices"]
        chunks = worker.events(body | {"stream": True, "speculation": {"mode": "off"}})
        message = choice["message"]
        reasoning, content = (
            "".join(chunk["choices"][0]["delta"].get(name, "") for chunk in chunks) for name in ("reasoning", "content")
        )
        assert (reasoning, content) == (message.get("reasoning", ""), message["content"] or "")
        calls = [tuple(call["function"].values()) for call in message.get("tool_calls", ())]
        return reasoning, content, calls, choice["finish_reason"]

    return wanting


@OPENINGS
@pytest.mark.parametrize(
    ("rest", "fields_too", "expected"),
    [
        ("a < b\n</think>\n\nNo <think>", {}, ("a < b", "No <think>", [], "stop")),
        ("END\n</think>\n\nOK END", {"stop": ["END", "\n"]}, ("END", "OK ", [], "stop")),
        ('Hm</think>\n\n"yes"', YES, ("Hm", '"yes"', [], "stop")),
        ("Hm</think>No", YES, ("Hm", '"yes"', [], "stop")),
        ("<tool_call>?</think>No", {"tools": [WEATHER]}, ("<tool_call>?", "No", [], "stop")),
        ("Hm</think>\n\nSo\n" + written(ROME), {"tools": [WEATHER]}, ("Hm", "So", [ROME], "tool_calls")),
        ("Hm</think>\n\n" + written(ROME), {"tools": [WEATHER], "tool_choice": WEATHER}, ("Hm", "", [ROME], "stop")),
    ],
)
def test_reasoning_is_set_apart_and_the_requests_rules_apply_after_it(
    answer, opening, fields, rest, fields_too, expected
):
    assert answer(opening + rest, **fields, **fields_too) == expected


def test_a_model_that_does_not_think_this_time_only_answers(answer):
    assert answer(" <b>Hi") == ("", " <b>Hi", [], "stop")
    assert answer('"yes"', **YES) == ("", '"yes"', [], "stop")
    assert answer("<think>", **YES, enable_thinking=False) == ("", '"yes"', [], "stop")
    assert answer("<tool_call>oops", tools=[WEATHER])[2][0][0] == "weather"


def test_a_tag_that_is_cut_short_never_shows(answer):
    assert answer("<think>", max_tokens=4) == ("", "", [], "length")
    assert answer("<think>Hm</think>", max_tokens=13) == ("Hm", "", [], "length")


@OPENINGS
@pytest.mark.parametrize("budget", [0, 5])
def test_at_its_budget_the_model_stops_thinking_and_answers(answer, opening, fields, budget):
    found = answer(opening.strip() + "abcdefghijklmnopqrstuvwxyz", **fields, **YES, thinking_token_budget=budget)
    assert found == ("abcde"[:budget], '"yes"', [], "stop")


def test_under_a_grammar_a_budget_waits_for_the_end_of_a_character(answer):
    assert answer("<think>a日本", **YES, thinking_token_budget=2) == ("a日", '"yes"', [], "stop")


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 1}])
def test_a_budget_is_listed_and_counted_and_the_drafter_changes_nothing(worker, sampling):
    assert "thinking_token_budget" in worker.get("/v1/models").json()["data"][0]["supported_parameters"]
    body = ASK | sampling | {"reasoning_effort": "low", "max_tokens": 30, "thinking_token_budget": 6}
    reply, plain = (worker.post(body | {"speculation": {"mode": mode}}).json() for mode in ("exact", "off"))
    assert reply["choices"] == plain["choices"] and reply["choices"][0]["message"]["content"]
    assert 6 <= worker.events(body | METERED)[-1]["usage"]["completion_tokens_details"]["reasoning_tokens"] <= 14


def test_a_plain_completion_has_the_budget_and_shows_the_tag(worker, thinker):
    body = {"prompt": "<think>", "max_tokens": 12, "logit_bias": {thinker.tokenizer.encode("a")[0]: 100}}
    assert worker.post(body | {"thinking_token_budget": 3}, COMPLETIONS).json()["choices"][0]["text"] == "aaa</think>a"


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 60))
def test_the_parts_are_the_same_wherever_the_text_is_split(size):
    text, splitter = "\n<think>\na </t\n</think>\n\nb <tool \n<tool_call>c </think>", Splitter(Markup("may", "after"))
    parts = sum((splitter.push(text[at : at + size]) for at in range(0, len(text), size)), Parts())
    assert parts == Parts("a </t", "b <tool", "<tool_call>c </think>")
