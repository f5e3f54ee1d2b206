"""The manual's examples for frameworks, each in its real framework."""

import os
import subprocess

import pytest

from draftline.stored_responses import stores
from draftline.stored_responses.models import StoredTurn
from draftline.usage.models import Receipt
from tests.agents.clients import MODEL, PACKAGES
from tests.support import manual
from tests.support.formats import turns
from tests.support.other_kinds import other_kinds_on_offer

pytestmark = pytest.mark.process

PAGE = "docs/api/frameworks.md"
PYTHON = [manual.ROOT / ".tools/frameworks/bin/python", "-c"]
NODE = ["node", "--input-type=module", "--eval"]
LANGCHAIN, RETRIEVAL, PYDANTIC_AI, AGENTS = manual.examples(PAGE, "python")
[VERCEL] = manual.examples(PAGE, "js")


def reply(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return {"text": f"The tool says: {last['content']}"}
    return {"text": "Let me look.", "calls": [("weather", '{"city": "Rome"}')]}


@pytest.fixture
def run(gateway, worker, owner, tmp_path):
    owner.give("1")
    worker.script.reply = reply
    (tmp_path / "node_modules").symlink_to(PACKAGES)
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DRAFTLINE_API_KEY": owner.secret}

    def run(program, code):
        command = [*program, code.replace(manual.SITE, gateway.url).replace(manual.MODEL, MODEL)]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)

    with other_kinds_on_offer():
        yield run


def assert_paid_for(owner, requests):
    costs = Receipt.objects.values_list("cost_nanos", flat=True)
    assert (len(costs), owner.balance().balance_nanos) == (requests, 10**9 - sum(costs))
    assert all(costs)


@pytest.mark.parametrize("code", [LANGCHAIN, PYDANTIC_AI], ids=["LangChain", "Pydantic AI"])
def test_it_runs_a_tool_and_pays_for_both_turns(run, owner, code):
    done = run(PYTHON, code)
    assert "The tool says: It is sunny in Rome." in done.stdout, done.stderr
    assert_paid_for(owner, 2)


def assert_three_turns_with_a_tool(done, worker, owner):
    assert done.stdout.count("The tool says: It is sunny in Rome.") == 3, done.stderr
    conversation = [
        turn
        for question in ("What is the weather in Rome?", "And now?", "And tonight?")
        for turn in (
            ("user", question, []),
            ("assistant", "Let me look.", ["weather"]),
            ("tool", "It is sunny in Rome.", []),
            ("assistant", "The tool says: It is sunny in Rome.", []),
        )
    ]
    sent = [(role, text, [name for name, _ in calls]) for role, text, _, calls, _ in turns(worker)]
    assert sent == conversation[:-1]
    assert_paid_for(owner, 6)


@pytest.mark.parametrize(("program", "code"), [(PYTHON, AGENTS), (NODE, VERCEL)], ids=["OpenAI Agents", "Vercel"])
def test_its_history_is_on_the_server_where_each_turn_points_to_the_last(run, worker, owner, program, code):
    assert_three_turns_with_a_tool(run(program, code), worker, owner)
    ids, earlier = zip(*StoredTurn.objects.order_by("pk").values_list("pk", "earlier_id"), strict=True)
    assert earlier == ("", *ids[:5])


@pytest.mark.parametrize(
    "code",
    [
        VERCEL.replace('draftline("', 'draftline.chat("'),
        VERCEL.replace("createOpenAI", "createOpenAICompatible")
        .replace("sdk/openai", "sdk/openai-compatible")
        .replace("({ baseURL", '({ name: "draftline", baseURL'),
    ],
    ids=["chat", "compatible"],
)
def test_vercels_other_providers_need_nothing_stored(run, worker, owner, code):
    stores.choose(owner.member, days=None)
    assert_three_turns_with_a_tool(run(NODE, code), worker, owner)


def test_with_storing_off_vercels_default_provider_is_told_of_the_switch(run, owner):
    stores.choose(owner.member, days=None)
    assert "Store responses" in run(NODE, VERCEL).stderr


def test_a_retrieval_chain_gives_the_model_the_nearest_text(run, worker, owner):
    done = run(PYTHON, RETRIEVAL)
    assert done.returncode == 0, done.stderr
    assert [text for _, text, *_ in turns(worker)] == ["It is sunny in Rome today. What is the weather in Rome?"]
    assert_paid_for(owner, 3)


def test_coheres_sdk_reranks(run):
    code = f"""
import os, cohere
client = cohere.Client(os.environ["DRAFTLINE_API_KEY"], base_url="{manual.SITE}")
[best] = client.rerank(model="ms-marco-minilm-l6-v2", query="sunny", documents=["Oslo", "sunny Rome"], top_n=1).results
print(best.index, best.relevance_score, best.document.text)"""
    done = run(PYTHON, code)
    assert done.stdout == "1 0.5 sunny Rome\n", done.stderr
