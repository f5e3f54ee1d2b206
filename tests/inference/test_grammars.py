"""`response_format`. The tiny model writes noise, so whatever is well formed is the grammar's doing."""

import json
from typing import Literal

import jsonschema
import pydantic
import pytest

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from draftline_inference.engine.sampling import Draft, Sampler
from draftline_inference.worker.bodies import decode_object
from draftline_inference.worker.constraints import make_grammar
from draftline_inference.worker.errors import ApiError
from tests.inference import tiny
from tests.inference.serving import ASK, METERED

SCHEMA = {
    "type": "object",
    "properties": {"kind": {"enum": ["cat", "dog"]}, "name": {"$ref": "#/$defs/name"}},
    "required": ["kind", "name"],
    "additionalProperties": False,
    "$defs": {"name": {"type": "string", "maxLength": 4}},
}


def shaped(schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "pet", "schema": schema}}
    return ASK | {"max_tokens": 300, "response_format": wanted}


def contents(worker, body):
    choices = worker.post(body).json()["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["message"]["content"] for choice in choices]


@pytest.mark.parametrize("settings", [{}, {"temperature": 1, "seed": 0, "n": 4, "top_k": 50, "top_p": 0.9}])
def test_answers_match_the_schema_and_are_the_same_without_the_drafter(ending_worker, settings):
    answers = contents(ending_worker, shaped(SCHEMA) | settings)
    assert answers == contents(ending_worker, shaped(SCHEMA) | settings | {"speculation": {"mode": "off"}})
    for answer in answers:
        jsonschema.validate(json.loads(answer), SCHEMA)


def test_a_model_that_prefers_white_space_still_ends(ending_worker, ending_model):
    biases = dict.fromkeys(ending_model.tokenizer.encode(" \n\t\r"), 100) | {ending_model.tokenizer.encode("}")[0]: 50}
    [answer] = contents(ending_worker, shaped({}) | {"response_format": {"type": "json_object"}, "logit_bias": biases})
    assert json.loads(answer) == {} and len(answer) > 2


@pytest.mark.parametrize("sampling", [GREEDY, SamplingParams(), SamplingParams(seed=1)])
@pytest.mark.parametrize(("drafted", "accepted"), [("bXd", 1), ("bcdef", 3), ("bcd<end>e", 3), ("<end>b", 0)])
def test_a_draft_that_the_grammar_forbids_is_an_ordinary_rejection(
    ending_model, monkeypatch, caplog, sampling, drafted, accepted
):
    tokens = ending_model.tokenizer.encode(drafted)
    blocks = iter([Draft(tokens, [([token], [1.0]) for token in tokens])])
    monkeypatch.setattr(Sampler, "draft", lambda *_: next(blocks, Draft()))
    monkeypatch.setattr(Sampler, "forced_draft", lambda *_: Draft())
    grammar = Grammar.compile('start: "abcd"', ending_model.token_table)
    [(generation, updates)] = tiny.run(Engine(ending_model, seed=0), Request([1], sampling, grammar=grammar))
    assert generation.answer == ending_model.tokenizer.encode("abcd<end>")
    assert (updates[-1].finish_reason, updates[-1].speculation.accepted, caplog.records) == ("stop", accepted, [])


@pytest.mark.parametrize("sampling", [GREEDY, SamplingParams(), SamplingParams(seed=1)])
def test_what_a_grammar_dictates_is_the_draft(ending_model, sampling):
    grammar = Grammar.compile('start: "abcdefg"', ending_model.token_table)
    [(generation, updates)] = tiny.run(Engine(ending_model), Request([1], sampling, grammar=grammar))
    assert (generation.answer, len(updates)) == (ending_model.tokenizer.encode("abcdefg<end>"), 2)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "nonsense"},
        {"$ref": "#/$defs/missing"},
        {"type": "array", "uniqueItems": True},
        {"type": "string", "pattern": "("},
        {"type": "integer", "minimum": 2, "maximum": 1},
        pytest.param({"description": "x" * 2**20}, marks=pytest.mark.process),
        {"enum": list(range(10_000))},
        {"properties": {"id": {"const": 9007199254740993}}},
        {"properties": {"default": {"enum": [[1234567890123456789]]}}},
        {"type": "integer", "minimum": 2**53 + 1},
        {"enum": [1234567890123456.78]},
        {"const": 123456789.12345679},
        {"type": "string", "pattern": "^a{200000}$"},
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_before_any_stream(ending_worker, schema):
    response = ending_worker.post(shaped(schema) | METERED)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "response_format")


@pytest.mark.parametrize(
    ("schema", "cause"),
    [({"type": "string", "pattern": "(?=a)b"}, "look-around"), ({"$ref": "#"}, "allows no text")],
)
def test_the_refusal_says_what_is_wrong(ending_worker, schema, cause):
    assert cause in ending_worker.post(shaped(schema)).json()["error"]["message"]


@pytest.mark.parametrize("number", [2**53 - 1, -(2**53), 0.1234567890123, 1e-7, 123456789.125])
def test_a_number_in_a_schema_is_exact(ending_worker, number):
    assert json.loads(*contents(ending_worker, shaped({"const": number, "examples": [2**64]}))) == number


@pytest.mark.parametrize(
    "written",
    ['{"const": 1.00000000000000000001}', '{"minimum": 9007199254740993.0}', '{"maximum": 1234567890123456.78}'],
)
def test_a_number_that_a_float_would_round_is_refused_in_a_schema(tiny_model, written):
    with pytest.raises(ApiError, match="too many digits"):
        make_grammar(decode_object(written), None, "no", tiny_model)


def test_a_schema_beside_json_object_is_enforced(ending_worker):
    wanted = {"type": "json_object", "schema": {"const": {"postcode": "N1"}}}
    assert json.loads(*contents(ending_worker, shaped({}) | {"response_format": wanted})) == {"postcode": "N1"}


def test_a_schema_that_spells_a_control_token_gets_those_letters(ending_worker):
    assert contents(ending_worker, shaped({"const": "a<end> <mask>"})) == ['"a<end> <mask>"']


def test_a_schema_may_have_a_thousand_optional_properties(ending_worker, ending_model):
    schema = {"type": "object", "properties": {f"p{n}": {"type": "null"} for n in range(1000)}}
    biases = {ending_model.tokenizer.encode(letter)[0]: bias for letter, bias in {'"': 100, "}": 50}.items()}
    [answer] = contents(ending_worker, shaped(schema | {"additionalProperties": False}) | {"logit_bias": biases})
    assert set(json.loads(answer)) < set(schema["properties"])


def test_a_grammar_that_fails_only_in_mid_answer_is_the_requests_fault(ending_worker, caplog):
    steps = {f"p{n}": {"type": "boolean"} for n in range(6)} | {"last": {"type": "string", "pattern": "^a{200000}$"}}
    response = ending_worker.post(shaped({"type": "object", "properties": steps, "required": list(steps)}))
    assert (response.status_code, caplog.records) == (400, [])
    assert "proved too complex" in response.json()["error"]["message"]


@pytest.mark.process
def test_a_long_chain_of_references_does_not_overflow_the_compilers_stack(ending_worker):
    links = {str(index): {"$ref": f"#/$defs/{index + 1}"} for index in range(4900)}
    schema = {"$ref": "#/$defs/0", "$defs": links | {"4900": {"type": "null"}}}
    assert contents(ending_worker, shaped(schema)) == ["null"]


def test_the_sdk_parses_the_real_models_answer(real_worker):
    class Capital(pydantic.BaseModel):
        country: Literal["France", "Japan"]
        city: str

    messages = [{"role": "user", "content": "Give the capital of France as JSON, with country and city."}]
    reply = real_worker.sdk.chat.completions.parse(
        model="tiny", messages=messages, response_format=Capital, temperature=0, max_tokens=48
    )
    assert reply.choices[0].message.parsed == Capital(country="France", city="Paris")
    assert reply.metrics["speculative_decoding"]["mean_acceptance_length"] > 1
