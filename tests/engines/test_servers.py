"""Each request goes through a real `draftline serve`, and is compared with the same one made straight to the server."""

import json
import secrets
from decimal import Decimal

import pytest

from tests.engines.servers import CONTEXT, LLAMA_CPP, MODEL, VLLM
from tests.engines.shop import Choice, Counts, ask, ask_warm, post
from tests.support import batches
from tests.support.calls import events
from tests.support.commands import running
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.process, pytest.mark.timeout(900)]  # the first test waits for vLLM to start


def user(text):
    return {"role": "user", "content": text}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": CITY, "strict": True}}


def call_and_result(city):
    call = {"id": city, "type": "function", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": city, "content": "Sunny"},
    ]


def long_question():
    """A new one, longer than a block of vLLM's cache, which on a CPU has 128 tokens."""
    return [user(f"Note {secrets.token_hex(4)}. " + "The river runs past the old mill. " * 16 + "What does it pass?")]


QUESTION = [user("What is the capital of France?")]
ENDLESS = "1, 2, 3, 4, 5, 6, 7,"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture
def compare(api, direct):
    """Requires the server's own choices and counts, and a charge for just those. Returns the gateway's reply."""

    def compare(**fields):
        theirs = ask_warm(direct, **fields)
        ours = charged(api, **fields)
        assert (ours.choices, ours.counts) == (theirs.choices, theirs.counts)
        return ours

    return compare


def charged(api, **fields):
    ask(api, **{**fields, "max_tokens": 1})  # warms the cache
    before = api.balance()
    reply = ask(api, **fields)
    assert reply.usage["cost"] == before - api.balance() == reply.counts.cost
    return reply


def count_of(direct, **fields):
    return ask(direct, **fields, max_tokens=1).counts.prompt


def test_a_batch_has_the_live_answers_for_half_their_cost(shop, api):
    counting = [user("Count from 1 to 30, with commas.")]
    asked = [
        {"messages": QUESTION, "max_tokens": 40},
        {"messages": counting, "max_tokens": 37, "logprobs": True},
        {"messages": counting, "max_tokens": 60, "stop": " 9"},
    ]
    live, sdk = [ask_warm(api, **each) for each in asked], api.sdk()
    with running(shop.environment, "jobs"):
        lines = [batches.line(str(n), model=MODEL, temperature=0, **each) for n, each in enumerate(asked)]
        batch = batches.submit(sdk, lines)
        done = wait_until(lambda: sdk.batches.retrieve(batch.id).output_file_id, seconds=300)
    for reply, result in zip(live, batches.results(sdk, done), strict=True):
        body, choice, [expected] = result["response"]["body"], Choice(), reply.choices
        choice.add(body["choices"][0])
        assert (choice.text, choice.finish_reason) == (expected.text, expected.finish_reason)
        assert [token for token, _ in choice.logprobs] == [token for token, _ in expected.logprobs]
        assert Counts.of(body["usage"])[:2] == reply.counts[:2]
        assert body["usage"]["cost"] * 2 == Counts.of(body["usage"]).cost


def test_a_chat(compare, stream):
    reply = compare(messages=QUESTION, stream=stream)
    assert (reply.text, reply.choices[0].finish_reason) == ("The capital of France is Paris.", "stop")


def test_text_beyond_ascii(compare, stream):
    assert not compare(prompt="😀 日本語 " * 4, stream=stream).text.isascii()


def test_cached_tokens_are_charged_at_their_price(compare, stream):
    assert compare(messages=long_question(), stream=stream, max_tokens=4).counts.cached >= 128


def test_an_answer_is_continued(compare):
    begun = [*QUESTION, {"role": "assistant", "content": "The capital of"}]
    # Unstreamed, llama.cpp repeats what it was given.
    reply = compare(messages=begun, continue_final_message=True, add_generation_prompt=False, stream=True)
    assert reply.text == " France is Paris."


@pytest.mark.parametrize("prompt", ["Once upon a time", [6403, 1980, 253, 655]], ids=["text", "token ids"])
def test_a_plain_completion(compare, prompt, stream):
    assert compare(prompt=prompt, stream=stream, max_tokens=6).counts[:2] == (4, 6)


def test_echo(server, api, compare, stream):
    if server.engine is LLAMA_CPP:  # it would ignore the field
        assert post(api, prompt=ENDLESS, echo=True).json()["error"]["code"] == "unsupported_parameter"
    else:
        assert compare(prompt=ENDLESS, echo=True, stream=stream, max_tokens=3).text == ENDLESS + " 8,"
        scored = compare(prompt=ENDLESS, echo=True, stream=stream, max_tokens=0, logprobs=1)
        assert "".join(token for token, _ in scored.choices[0].logprobs) == ENDLESS


def test_several_prompts(server, api, direct, stream):
    # llama.cpp sums nothing, so the server is asked about each prompt alone.
    prompts = [ENDLESS, "a b c d e f"]
    alone = [ask(direct, prompt=prompt, max_tokens=4) for prompt in prompts]
    reply = charged(api, prompt=prompts, max_tokens=4, stream=stream)
    assert reply.choices == [each.choices[0] for each in alone]
    assert reply.counts[:2] == (sum(each.counts.prompt for each in alone), 8)
    if server.engine is LLAMA_CPP:
        assert reply.counts.cached > max(each.counts.prompt for each in alone)


@pytest.mark.parametrize("asked", [{"messages": QUESTION}, {"prompt": ENDLESS}], ids=["chat", "plain"])
def test_several_choices(api, direct, asked, stream):
    asked = {**asked, "max_tokens": 6}
    one = ask_warm(direct, **asked)
    reply = charged(api, **asked, n=2, temperature=0.01, stream=stream)  # greedy choices are made only once
    assert reply.choices == one.choices * 2
    assert reply.counts == one.counts._replace(completion=2 * one.counts.completion)


@pytest.mark.parametrize(
    "asked",
    [{"messages": QUESTION, "logprobs": True, "top_logprobs": 2}, {"prompt": ENDLESS, "logprobs": 2}],
    ids=["chat", "plain"],
)
def test_logprobs(compare, asked, stream):
    reply = compare(**asked, stream=stream, max_tokens=4)
    assert "".join(token for token, _ in reply.choices[0].logprobs) == reply.text != ""


def test_logprobs_without_alternatives(api):
    [scored] = ask(api, messages=QUESTION, logprobs=True, max_tokens=1).last["choices"][0]["logprobs"]["content"]
    assert (scored["token"], scored["top_logprobs"]) == ("The", [])
    assert len(ask(api, prompt=ENDLESS, logprobs=0, max_tokens=2).choices[0].logprobs) == 2


def test_a_repetition_penalty_is_honoured(api):
    plain, penalised = (ask(api, prompt=ENDLESS, repetition_penalty=each, max_tokens=3) for each in (1, 10))
    assert plain.text == " 8," != penalised.text


def test_a_stop_string(compare, stream):
    assert compare(messages=QUESTION, stop=["nce is"], stream=stream).text == "The capital of Fra"


def test_a_json_schema(compare, stream):
    schema = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    reply = compare(messages=QUESTION, response_format=schema, stream=stream, max_tokens=40)
    assert json.loads(reply.text) == {"city": "Paris"}


def test_a_forced_call_and_the_turn_after_it(server, api, direct, compare, stream):
    # llama.cpp lets a model talk before a required call, so this small one is shown what to do.
    messages = [user("Weather in Rome?"), *call_and_result("Rome"), user("Weather in Paris?")]
    tools, choice = [tool("weather"), tool("time")], {"type": "function", "function": {"name": "time"}}
    forced = {"messages": messages, "tools": tools, "tool_choice": choice, "stream": stream, "max_tokens": 60}
    reply = charged(api, **forced)
    if server.engine is LLAMA_CPP:  # it cannot be told which tool to call
        forced.update(tools=tools[1:], tool_choice="required", parallel_tool_calls=False)
    theirs = ask_warm(direct, **forced)
    [call] = reply.choices
    assert (call.tool, call.arguments, reply.counts) == ("time", theirs.choices[0].arguments, theirs.counts)
    assert (call.finish_reason, list(json.loads(call.arguments))) == ("tool_calls", ["city"])
    # Streamed, as llama.cpp's whole answer has the marks of a call that was cut short, and its stream does not.
    compare(messages=[*messages, *call_and_result("Paris")], tools=tools, stream=True, max_tokens=6)


def test_responses(api, direct, stream):
    messages = long_question()
    theirs = ask_warm(direct, messages=messages, max_tokens=16)
    ask(api, messages=messages, max_tokens=1)
    response = api.sdk().responses.create(
        model=MODEL, input=messages, temperature=0, max_output_tokens=16, stream=stream
    )
    response = list(response)[-1].response if stream else response
    usage = response.usage
    counts = Counts(usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens)
    assert (response.output_text, counts, Decimal(str(usage.cost))) == (theirs.text, theirs.counts, theirs.counts.cost)


def test_messages(api, direct, stream):
    messages = long_question()
    theirs = ask_warm(direct, messages=messages)
    ask(api, messages=messages, max_tokens=1)
    before = api.balance()
    asked = {"model": MODEL, "messages": messages, "max_tokens": 12, "extra_body": {"temperature": 0}}
    if stream:
        with api.anthropic().messages.stream(**asked) as streaming:
            message = streaming.get_final_message()
    else:
        message = api.anthropic().messages.create(**asked)
    usage, cached = message.usage, message.usage.cache_read_input_tokens
    counts = Counts(usage.input_tokens + cached, usage.output_tokens, cached)
    assert (message.content[0].text, counts, before - api.balance()) == (theirs.text, theirs.counts, theirs.counts.cost)


@pytest.mark.parametrize("has_tools", [False, True])
def test_count_tokens(api, direct, has_tools):
    ours = {"tools": [{"name": "weather", "input_schema": CITY}]} if has_tools else {}
    theirs = {"tools": [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]} if has_tools else {}
    counted = api.anthropic().messages.count_tokens(model=MODEL, messages=QUESTION, **ours)
    assert counted.to_dict() == {"input_tokens": count_of(direct, messages=QUESTION, **theirs)}


def test_a_coding_agents_max_tokens(api, direct, stream):
    theirs, ours = ask_warm(direct, messages=QUESTION), charged(api, messages=QUESTION, max_tokens=32000, stream=stream)
    assert (ours.choices, ours.counts) == (theirs.choices, theirs.counts)


def test_an_answer_ends_where_the_context_does(api):
    reply = ask(api, prompt=" a" * (CONTEXT - 5), max_tokens=32000)
    assert (reply.counts[:2], reply.choices[0].finish_reason) == ((CONTEXT - 5, 5), "length")


@pytest.mark.parametrize("max_tokens", [None, 12])
@pytest.mark.parametrize("asked", [{"messages": [user(" a" * 1500)]}, {"prompt": " a" * 1500}], ids=["chat", "plain"])
def test_a_prompt_past_the_context_is_refused_free(api, asked, max_tokens, stream):
    before = api.balance()
    response = post(api, **asked, max_tokens=max_tokens, stream=stream)
    error = response.json()["error"]
    assert (response.status_code, error["code"], api.balance()) == (400, "context_length_exceeded", before)
    assert str(CONTEXT) in error["message"]
    assert str(CONTEXT + 1) not in error["message"]  # where vLLM stops counting


def test_another_refusal_is_passed_on_free(api, direct, stream):
    before = api.balance()
    theirs, ours = post(direct, prompt=[999_999]), post(api, prompt=[999_999], stream=stream)
    assert (ours.status_code, theirs.status_code, api.balance()) == (400, 400, before)
    assert ours.json()["error"]["message"] == theirs.json()["error"]["message"]


def test_a_hang_up_stops_the_server_and_pays_for_what_was_made(server, api, direct):
    prompt_tokens = count_of(direct, prompt=ENDLESS)
    before, generated = api.balance(), server.generated()
    with post(api, prompt=ENDLESS, max_tokens=900, stream=True) as response:
        chunks = events(response)
        read = [next(chunks) for _ in range(5)]
    receipt = wait_until(lambda: api.get("/v1/generation", id=read[0]["id"]), "the receipt")
    wait_until(lambda: not server.running(), "the server to stop")
    counts = Counts(receipt["prompt_tokens"], receipt["completion_tokens"], receipt["cached_tokens"])
    assert (receipt["outcome"], counts.prompt, before - api.balance()) == ("hung_up", prompt_tokens, counts.cost)
    assert len(read) <= counts.completion <= server.generated() - generated < 200


def test_credit_that_runs_out_ends_the_answer_cleanly(server, shop, direct, stream):
    credit = Decimal("0.0025")  # for the prompt and 24 tokens
    api, generated = shop.customer(credit), server.generated()
    reply = ask(api, prompt=ENDLESS, max_tokens=900, stream=stream)
    assert (reply.choices[0].finish_reason, reply.usage["stopped_by"]) == ("length", "credit")
    assert 0 <= api.balance() == credit - reply.counts.cost
    assert 20 < reply.counts.completion <= 24
    wait_until(lambda: not server.running(), "the server to stop")
    assert server.generated() - generated < 200
    assert reply.text == ask(direct, prompt=ENDLESS, max_tokens=reply.counts.completion).text


def test_whether_organisations_share_a_cached_prefix(server, shop, api):
    messages = long_question()
    assert ask_warm(api, messages=messages, max_tokens=1).counts.cached >= 128
    cached = ask(shop.customer(), messages=messages, max_tokens=1).counts.cached
    assert cached == 0 if server.engine is VLLM else cached >= 128  # as its pool has --share-cache


def test_speculation_figures(server, api, direct, stream):
    asked = {"prompt": "red green blue " * 4 + "red", "max_tokens": 16, "stream": stream}
    usage = ask(api, **asked).usage
    if server.engine is LLAMA_CPP:
        assert "speculation" not in usage
    else:
        theirs, ours = ask(direct, **asked).last["metrics"]["speculative_decoding"], usage["speculation"]
        assert (ours["mode"], ours["steps"]) == ("exact", theirs["num_spec_steps"])
        assert ours["drafted"] == theirs["num_draft_tokens"]
        assert 0 < ours["accepted"] == min(theirs["num_accepted_draft_tokens"], 16 - ours["steps"])


def test_the_published_defaults_are_the_servers_own(server, api, direct):
    asked = {"prompt": "Once upon a time", "temperature": None, "seed": 7}
    assert ask_warm(api, **asked).text == ask_warm(direct, **asked).text != ask(direct, prompt=asked["prompt"]).text
