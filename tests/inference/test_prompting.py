"""What the target reads for a chat."""

import copy
import json
from dataclasses import replace

import pytest

from draftline_inference.text.chat_template import ChatTemplate
from draftline_inference.worker.bodies import parse_body
from draftline_inference.worker.description import describe
from draftline_inference.worker.errors import ApiError
from draftline_inference.worker.prompting import tokenize_prompts
from tests.inference import tiny

USER = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "function": {"name": "clock", "description": "Tells the time"}}]
THINKING = "{{ enable_thinking }}|{{ reasoning_effort }}|{{ other }}|{{ messages[-1].reasoning_content }}"


def turn(arguments):
    calls = [{"id": "1", "type": "function", "function": {"name": "clock", "arguments": arguments}}]
    results = [{"role": "tool", "tool_call_id": "1", "content": text} for text in ("noon", "late")]
    return [USER, {"role": "assistant", "content": None, "tool_calls": calls}, *results]


def with_template(model, source):
    tokenizer = copy.copy(model.tokenizer)
    tokenizer.template = ChatTemplate(source, {})
    return replace(model, tokenizer=tokenizer)


@pytest.fixture
def render(tiny_model):
    def text(template=tiny.TEMPLATE, **body):
        model = with_template(tiny_model, template)
        [prompt] = tokenize_prompts(parse_body(json.dumps({"messages": [USER]} | body).encode()), model, chat=True)
        return model.tokenizer.decode(prompt.tokens)

    return text


def test_a_final_message_is_continued_from_its_last_character(render):
    messages = [USER, {"role": "assistant", "content": "Hi "}]
    assert render(messages=messages, continue_final_message=True) == "user: Hi\nassistant: Hi "
    with pytest.raises(ApiError, match="cannot both be true"):
        render(messages=messages, continue_final_message=True, add_generation_prompt=True)


def test_only_thinking_variables_and_earlier_reasoning_reach_the_template(tiny_model, render):
    assert describe(with_template(tiny_model, THINKING))["thinking_switch"] == "enable_thinking"
    variables = {"enable_thinking": False, "reasoning_effort": "low", "unread": 1}
    assert render(THINKING, chat_template_kwargs=variables) == "False|low||"
    with pytest.raises(ApiError, match=r"chat_template_kwargs\.other"):
        render(THINKING, chat_template_kwargs={"other": 1})
    assert render(THINKING, reasoning_effort="high") == "True|high||"
    for name in ("reasoning", "reasoning_content"):
        assert render(THINKING, messages=[USER, {"role": "assistant", name: "Hmm"}]) == "|||Hmm"


@pytest.mark.parametrize(
    ("arguments", "shown"), [('{"a":1}', '{"a": 1}'), ("", "{}"), ("{a", '{"INVALID_JSON": "{a"}')]
)
def test_a_template_without_tools_gets_them_as_text(render, arguments, shown):
    text = render(messages=[{"role": "developer", "content": "Be brief."}, *turn(arguments)], tools=TOOLS)
    system, _, rest = text.partition("\nuser: Hi\n")
    assert system.startswith("system: Be brief.\n\n") and json.dumps(TOOLS[0]) in system
    assert rest == (
        f'assistant: <tool_call>\n{{"name": "clock", "arguments": {shown}}}\n</tool_call>\n'
        "user: <tool_response>\nnoon\n</tool_response>\n<tool_response>\nlate\n</tool_response>\nassistant:"
    )


def test_a_template_with_tools_renders_them_itself(render):
    template = (
        "{{ tools | tojson }}<tool_call>{{ messages[1].tool_calls[0].function.arguments.a }}{{ messages[2].role }}"
    )
    assert render(template, messages=turn('{"a": 7}'), tools=TOOLS) == json.dumps(TOOLS) + "<tool_call>7tool"


def test_a_template_that_wants_roles_to_alternate_gets_users_turns_joined(render):
    alternating = (
        "{% for m in messages %}{{ raise_exception('Alternate') if (m.role == 'user') != loop.index is odd }}"
        "[{{ m.content }}]{% endfor %}"
    )
    assert render(alternating, messages=[USER, USER]) == "[Hi\n\nHi]"
    assert render(alternating, messages=[*turn("{}"), USER]).endswith("late\n</tool_response>\n\nHi]")
    assert render(messages=[USER, USER]).count("user: Hi") == 2
    with pytest.raises(ApiError, match="Alternate"):
        render(alternating, messages=[{"role": "assistant", "content": "Hi"}, USER, USER])


@pytest.mark.parametrize("template", [tiny.TEMPLATE, "<tool_call>{{ tools | tojson }}{{ messages | tojson }}"])
def test_numbers_in_tools_and_earlier_calls_reach_the_model_with_all_their_digits(tiny_model, template):
    tools = [{"function": {"name": "pay", "parameters": {"default": 0.25}}}]
    body = json.dumps({"messages": turn('{"sum": 12345678901234567.89}'), "tools": tools, "top_p": 0.25})
    model = with_template(tiny_model, template)
    [prompt] = tokenize_prompts(parse_body(body.replace("0.25", "0.25000000000000000001").encode()), model, chat=True)
    text = model.tokenizer.decode(prompt.tokens)
    assert '{"sum": 12345678901234567.89}' in text and '{"default": 0.25000000000000000001}' in text
