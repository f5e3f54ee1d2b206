"""What a worker is asked for: the client's settings, over the published defaults, and nothing else."""

from decimal import Decimal

from draftline.fleet.models import Pool
from tests.support.calls import HELLO
from tests.support.formats import (
    CHAT,
    COMPLETIONS,
    CONVERSATIONS,
    MESSAGES,
    RESPONSES,
    WIRES,
    choices_of,
    in_each,
    last_sent,
    turns,
)

ALWAYS_SENT = {"model", "messages", "prompt", "stream", "stream_options", "cache_salt", "max_tokens"}
FORCED = {"type": "function", "function": {"name": "weather"}}
HOSTED = {
    "chat": ({"type": "web_search"}, {"type": "web_search"}, "required"),
    "responses": ({"type": "web_search"}, {"type": "web_search"}, "required"),
    "messages": ({"type": "web_search_20250305", "name": "web"}, {"type": "tool", "name": "web"}, {"type": "any"}),
}


def settings_sent(worker, wire, api, **fields):
    assert wire.ask(api, **fields).error is None
    return {name: value for name, value in last_sent(worker).items() if name not in ALWAYS_SENT}


def test_no_sampling_setting_is_added_or_altered(api, worker):
    given = {"temperature": 0, "top_p": 0.5, "top_k": 7, "seed": 0, "frequency_penalty": -1, "presence_penalty": 2}
    for wire in WIRES:
        unasked = {"chat_template_kwargs": {"enable_thinking": False}} if wire is MESSAGES else {}
        assert settings_sent(worker, wire, api) == unasked
        assert settings_sent(worker, wire, api, **given) == {**given, **unasked}
    for wire in (CHAT, COMPLETIONS):
        assert settings_sent(worker, wire, api, logit_bias={"7": -100}) == {"logit_bias": {"7": -100}}


def test_greedy_settings_that_vllm_refuses_or_alters_are_sent_as_a_temperature_of_0(api, worker):
    for wire in WIRES:
        for given in ({"top_p": 0, "temperature": 0.7}, {"temperature": 1e-9}):
            sent = settings_sent(worker, wire, api, **given)
            assert (sent["temperature"], sent.get("top_p")) == (0, None)


def test_no_choice_gets_a_seed_that_vllm_ignores_or_cannot_hold(api, worker):
    for seed, n, is_kept in [
        (-1, 1, False),
        (-2, 2, False),
        (2**63 - 1, 2, False),
        (-2, 1, True),
        (2**63 - 1, 1, True),
    ]:
        sent = settings_sent(worker, CHAT, api, seed=seed, n=n)["seed"]
        assert (sent == seed) == is_kept
        assert all(each != -1 and each < 2**63 for each in range(sent, sent + n))


def test_greedy_choices_are_generated_and_charged_once(api, worker, stream):
    reply = CHAT.ask(api, n=3, temperature=0, stream=stream)
    assert (reply.usage["completion_tokens"], reply.usage["cost"], worker.generated) == (12, Decimal("0.000034"), 12)
    assert api.get("/v1/generation", id=reply.id)["sampling"]["n"] == 3
    assert choices_of(reply) == [("word " * 12, "stop")] * 3
    reply = COMPLETIONS.ask(api, prompt=["a ", "b "], n=2, top_p=0, echo=True, max_tokens=1, stream=stream)
    assert choices_of(reply) == [("a word ", "length")] * 2 + [("b word ", "length")] * 2


def test_a_pools_defaults_are_published_sent_and_on_the_receipt(api, worker):
    Pool.objects.update(default_parameters={"temperature": 0.6, "top_k": 20}, quantization="fp8", drafter="small")
    [model] = api.get("/v1/models")
    assert model["default_parameters"] == {"temperature": Decimal("0.6"), "top_k": 20}
    assert (model["quantization"], model["drafter"]) == ("fp8", "small")
    for wire in WIRES:
        receipt = api.get("/v1/generation", id=wire.ask(api, temperature=0).id)
        for settings in (last_sent(worker), receipt["sampling"]):
            assert (settings["temperature"], settings["top_k"]) == (0, 20)
    assert RESPONSES.ask(api).events[0]["temperature"] == Decimal("0.6")


def test_what_a_pool_cannot_honour_is_refused_under_the_formats_own_name(api, worker):
    Pool.objects.update(supported_parameters=["temperature", "max_tokens"], thinking_switch="")
    assert api.get("/v1/models")[0]["supported_parameters"] == ["temperature", "max_tokens", "max_completion_tokens"]
    for wire, fields, param in [
        *((wire, {"top_p": 0.5}, "top_p") for wire in WIRES),
        *((wire, {"tools": [wire.tool]}, "tools") for wire in CONVERSATIONS),
        (CHAT, {"n": 2}, "n"),
        (CHAT, {"logprobs": True}, "logprobs"),
        (COMPLETIONS, {"echo": True}, "echo"),
        (RESPONSES, {"text": {"format": {"type": "json_object"}}}, "text.format"),
        (MESSAGES, {"stop_sequences": ["END"]}, "stop_sequences"),
    ]:
        reply = wire.ask(api, **fields)
        assert (reply.status, reply.error["code"], reply.error["param"]) == (400, "unsupported_parameter", param)
    assert worker.requests == []
    for wire in WIRES:  # these ask for nothing, or are hints
        assert settings_sent(worker, wire, api, top_p=1, presence_penalty=0, reasoning_effort="high") == {}


def test_every_way_to_switch_thinking_reaches_the_models_own_switch(api, worker):
    Pool.objects.update(thinking_switch="think", reasoning_efforts=["low", "high"])
    for wire, fields, expected in [
        (CHAT, {}, None),
        (CHAT, {"reasoning_effort": "none"}, {"think": False}),
        (CHAT, {"reasoning_effort": "minimal"}, {"think": True, "reasoning_effort": "low"}),
        (CHAT, {"enable_thinking": False, "reasoning_effort": "high"}, {"think": False}),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": True}}, {"think": True}),
        (CHAT, {"thinking": {"type": "disabled"}}, {"think": False}),
        (RESPONSES, {"reasoning": {"summary": "auto"}}, None),
        (RESPONSES, {"reasoning": {"effort": "none"}}, {"think": False}),
        (RESPONSES, {"reasoning": {"effort": "medium"}}, {"think": True, "reasoning_effort": "high"}),
        (MESSAGES, {"thinking": {"type": "disabled"}}, {"think": False}),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"think": True}),
        (
            MESSAGES,
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
            {"think": True, "reasoning_effort": "high"},
        ),
    ]:
        assert settings_sent(worker, wire, api, **fields).get("chat_template_kwargs") == expected, fields


def test_every_form_of_tool_choice_reaches_the_worker(api, worker):
    allowed = {"mode": "required", "tools": [FORCED]}
    for wire, fields, choice, parallel in [
        *((wire, {}, "auto", None) for wire in CONVERSATIONS),
        *((wire, {"tool_choice": word}, word, None) for wire in (CHAT, RESPONSES) for word in ("none", "required")),
        *((wire, {"parallel_tool_calls": False}, "auto", False) for wire in (CHAT, RESPONSES)),
        (CHAT, {"tool_choice": FORCED}, FORCED, None),
        (CHAT, {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}, "required", None),
        (RESPONSES, {"tool_choice": {"type": "function", "name": "weather"}}, FORCED, None),
        (RESPONSES, {"tool_choice": {"type": "allowed_tools", **allowed, "tools": [RESPONSES.tool]}}, "required", None),
        (MESSAGES, {"tool_choice": {"type": "none"}}, "none", None),
        (MESSAGES, {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}, "required", False),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "weather"}}, FORCED, None),
    ]:
        sent = settings_sent(worker, wire, api, tools=[wire.tool], **fields)
        assert (sent["tools"], sent["tool_choice"], sent.get("parallel_tool_calls")) == ([CHAT.tool], choice, parallel)


@in_each(*CONVERSATIONS)
def test_a_hosted_tool_is_dropped_unless_it_is_forced(api, worker, wire):
    hosted, by_name, by_default = HOSTED[wire.name]
    assert settings_sent(worker, wire, api, tools=[hosted, wire.tool])["tools"] == [CHAT.tool]
    assert not {"tools", "tool_choice"} & settings_sent(worker, wire, api, tools=[hosted]).keys()
    for tools, choice in [([hosted, wire.tool], by_name), ([hosted], by_default)]:
        error = wire.ask(api, tools=tools, tool_choice=choice).error
        assert (error["code"], error["param"]) == ("unsupported_parameter", "tool_choice")


def test_an_earlier_call_with_no_text_and_no_arguments_is_accepted(api, worker):
    silent = {"role": "assistant", "content": None}
    call, use = {"name": "now", "arguments": ""}, {"type": "tool_use", "id": "c", "name": "now", "input": {}}
    for wire, items in [
        (CHAT, [{**silent, "tool_calls": [{"id": "c", "function": call}]}, {"role": "tool", "tool_call_id": "c"}]),
        (
            RESPONSES,
            [
                silent,
                {"type": "function_call", "call_id": "c", **call},
                {"type": "function_call_output", "call_id": "c"},
            ],
        ),
        (
            MESSAGES,
            [
                silent,
                {**silent, "content": [use]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]},
            ],
        ),
    ]:
        assert "tools" not in settings_sent(
            worker, wire, api, tools=[], stop=None, **{wire.prompt_field: HELLO + items}
        )
        assert turns(worker)[1:] == [("assistant", "", None, [("now", "{}")], None), ("tool", "", None, [], "c")]


def test_leading_system_messages_are_merged_and_a_later_one_stays_in_its_place(api, worker):
    for wire in CONVERSATIONS:
        role = "system" if wire is MESSAGES else "developer"
        given = [("system", "a"), (role, "b"), ("user", "c"), (role, "d")]
        wire.ask(api, **{wire.prompt_field: [{"role": role, "content": text} for role, text in given]})
        assert [turn[:2] for turn in turns(worker)] == [("system", "a\n\nb"), ("user", "c"), ("user", "d")]
