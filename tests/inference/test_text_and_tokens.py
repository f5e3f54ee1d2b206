"""Text and tokens agree, in every family of tokenizer."""

import json
from itertools import accumulate

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.model import load_model
from draftline_inference.text.stream import Detokenizer, TextStream
from tests.inference import tiny
from tests.inference.families import FAMILIES, write_tokenizer
from tests.inference.serving import ASK, COMPLETIONS, serving

AWKWARD = [" ", "  ", "\n", "Hello", " world", "é", "e\u0301", "日本", "🧑‍🚀", "\ufffd", "▁", "née", "<b>", "</s>"]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), min_size=1, max_size=8).map("".join)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    folder = tiny.write_target(tmp_path_factory.mktemp("family"), vocab_size=352, num_hidden_layers=1)
    assert write_tokenizer(folder, family).get_vocab_size() < 352  # as in real models, some rows have no token
    return load_model(str(folder), "none", "cpu")


@pytest.fixture(scope="module")
def worker(model):
    with serving(model) as client:
        yield client


def completed(worker, **fields):
    return worker.post({"temperature": 0} | fields, COMPLETIONS).json()["choices"][0]


def test_an_answer_keeps_the_space_that_it_starts_with(worker, model):
    world = model.tokenizer.encode("Hello world")[-1]
    asked = {"prompt": "Hello", "max_tokens": 2, "logit_bias": {world: 100}}
    assert completed(worker, **asked)["text"] == " world world"
    assert completed(worker, **asked, stop=" world")["text"] == ""
    for prompt in ("Hello", model.tokenizer.encode("Hello", False)):
        echoed = completed(worker, **asked | {"prompt": prompt}, echo=True, logprobs=0)
        assert (echoed["text"], echoed["logprobs"]["text_offset"][-2:]) == ("Hello world world", [5, 11])


@settings(derandomize=True, deadline=None, max_examples=12)
@given(text=TEXTS, seed=st.integers(0, 99))
def test_logprobs_spell_the_text_and_offsets_index_it(worker, text, seed):
    sampled = {"temperature": 2, "seed": seed, "max_tokens": 12, "logit_bias": {2: -100}}
    asked = sampled | {"prompt": text, "echo": True, "logprobs": 1}
    choice = completed(worker, **asked)
    tokens = choice["logprobs"]["tokens"]
    assert "".join(tokens) == choice["text"] and choice["text"].startswith(text)
    assert choice["logprobs"]["text_offset"] == list(accumulate(map(len, tokens[:-1]), initial=0))
    chunks = worker.events(asked | {"stream": True}, COMPLETIONS)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == choice["text"]


@pytest.mark.parametrize("seed", range(3))
def test_a_chats_bytes_spell_its_content(worker, model, seed):
    banned = dict.fromkeys([0, 1, 2, *model.token_table.tokenize_str("<think>")], -100)
    [choice] = worker.post(ASK | {"temperature": 2, "seed": seed, "logprobs": True, "logit_bias": banned}).json()[
        "choices"
    ]
    spelt = b"".join(bytes(entry["bytes"]) for entry in choice["logprobs"]["content"]).decode(errors="replace")
    assert choice["message"]["content"] in (spelt, spelt.removesuffix("\ufffd"))  # less half a character


@settings(derandomize=True, deadline=None, max_examples=60)
@example(text=" e\u0301▁ </s>née\ufffd")
@given(text=TEXTS)
def test_any_text_passes_through_a_grammar_and_a_stream_unchanged(model, family, text):
    if family == "no-fallback":
        text = "".join(each for each in text if each in "Helo wrd日本é</s>") + " "
    grammar = Grammar.compile("start: %json " + json.dumps({"const": text}), model.token_table)
    stream, sent = TextStream(Detokenizer(model.tokenizer.visible_bytes), ()), ""
    while not (allowed := grammar.allowed())[2]:
        grammar.consume(token := int(allowed.nonzero()[0][-1]))
        sent += stream.push(token).content
    assert json.loads(sent) == text


@settings(derandomize=True, deadline=None, max_examples=60)
@given(text=TEXTS)
def test_a_stream_is_what_the_tokenizers_own_decoder_reads(model, text):
    tokenizer = model.tokenizer
    tokens = tokenizer.encode("Hello " + text.replace("née", ""), False)  # the library garbles an added "é"
    assert "".join(map(Detokenizer(tokenizer.visible_bytes).push, tokens)).removeprefix(" ") == tokenizer.decode(tokens)


def test_a_character_that_the_prompt_began_is_finished_by_the_answer(real_worker, real_model):
    *begun, last = real_model.tokenizer.encode("a🌊")
    assert completed(real_worker, prompt=begun, echo=True, max_tokens=1, logit_bias={last: 100})["text"] == "a🌊"
