import pytest

from draftline.fleet.models import Pool
from draftline.fleet.traits import USUAL_PARAMETERS
from tests.support.formats import CHAT, COMPLETIONS, CONVERSATIONS, MESSAGES, WIRES, last_sent

ANTHROPIC = {"thinking": {"type": "enabled", "budget_tokens": 6}}
BUDGETS = ({"thinking_token_budget": 6}, {"reasoning": {"max_tokens": 6}}, ANTHROPIC)


@pytest.fixture
def _honoured(worker):
    Pool.objects.update(supported_parameters=[*USUAL_PARAMETERS, "thinking_token_budget"])
    worker.script.has_reasoning_parser = True


@pytest.mark.usefixtures("_honoured")
def test_each_way_to_give_one_reaches_a_pool_that_honours_it_and_the_receipt(api, worker):
    worker.script.reasoning_tokens, worker.script.counts_reasoning = 30, True  # its count includes a mark
    for wire in WIRES:
        for fields in BUDGETS:
            reply = wire.ask(api, **fields)
            assert (reply.text, reply.end, last_sent(worker)["thinking_token_budget"]) == (
                "word " * 12,
                wire.ends[0],
                6,
            )
        assert api.get("/v1/generation", id=reply.id)["sampling"]["thinking_token_budget"] == 6


@pytest.mark.usefixtures("_honoured")
def test_the_edges_of_a_budget(api, worker):
    for fields, budget, switch in [
        ({"thinking_token_budget": -1}, None, None),
        ({"thinking_token_budget": 0}, 0, {"enable_thinking": False}),
        ({"reasoning": {"max_tokens": 10**12}}, 2**31 - 1, {"enable_thinking": True}),
        ({"thinking_token_budget": 9, **ANTHROPIC}, 6, {"enable_thinking": True}),
    ]:
        CHAT.ask(api, **fields)
        sent = last_sent(worker)
        assert (sent.get("thinking_token_budget"), sent.get("chat_template_kwargs")) == (budget, switch)
    assert CHAT.ask(api, thinking_token_budget=-2).error["param"] == "thinking_token_budget"


def test_elsewhere_the_answer_ends_where_reasoning_would_pass_it(api, worker, stream):
    for wire in CONVERSATIONS:
        worker.script.reasoning_tokens = 30
        reply = wire.ask(api, stream=stream, **ANTHROPIC)
        assert (reply.text, reply.end, reply.usage["stopped_by"]) == ("", wire.ends[1], "thinking_budget")
        assert api.get("/v1/generation", id=reply.id)["completion_tokens"] == 6
    for worker.script.reasoning_tokens in (0, 6):
        reply = MESSAGES.ask(api, stream=stream, **ANTHROPIC)
        assert (reply.text, reply.end, reply.usage.get("stopped_by")) == ("word " * 12, "end_turn", None)


def test_a_plain_completion_is_refused_a_budget_that_nothing_could_keep(api):
    assert COMPLETIONS.ask(api, thinking_token_budget=6).error["code"] == "unsupported_parameter"
