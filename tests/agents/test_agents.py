"""Real coding agents at work through a real gateway. A scripted worker plays the model."""

import base64
import json
import re
import secrets

import pytest

from draftline.usage.models import Receipt
from draftline_billing.ledger.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import LedgerEntry
from tests.agents.clients import ClaudeCode, Codex, Opencode
from tests.support.scripted_answers import THOUGHT

pytestmark = pytest.mark.process

TASK = "Copy note.txt to copy.txt, and tell me the word in it."
COPY = "tee copy.txt < note.txt"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
WORD = re.compile(r"word-[0-9a-f]{12}")


def only(*kinds):
    return pytest.mark.parametrize("agent", kinds, indirect=True, ids=lambda kind: kind.__name__)


class Model:
    """Reasons and makes one call, and then names the word that it has been shown.

    `opening` changes the script of the call, and `mishap` that of the first answer to its result.
    """

    def __init__(self, call, opening=None, mishap=None):
        self.call, self.opening, self.mishap = call, opening or {}, mishap
        self.has_called, self.summaries = False, 0
        self.tool_turns = []  # the messages of each request that has the call's result

    def __call__(self, body):
        messages = body["messages"]
        if not self.has_called:
            if "tools" not in body:
                return {"text": "A title"}
            self.has_called = True
            return {"reasoning_tokens": 4, "text": "I will look.", "calls": [self.call], **self.opening}
        if any(message["role"] == "tool" for message in messages):
            self.tool_turns.append(messages)
            if mishap := self.mishap:
                self.mishap = None
                return mishap
        word = found[0] if (found := WORD.search(json.dumps(messages))) else "missing"
        last = messages[-1]
        # Each agent asks for a summary to compact, and may then quote ours back.
        if last["role"] == "user" and "summary" in last["content"].lower() and "The note holds" not in last["content"]:
            self.summaries += 1
            return {"text": f"<summary>The note holds {word}.</summary>"}
        return {"text": f"The answer is {word}."}


@pytest.fixture
def word(agent):
    """It is only in a file, so the model can learn it only from a tool."""
    word = f"word-{secrets.token_hex(6)}"
    (agent.project / "note.txt").write_text(word + "\n")
    return word


def assert_metered(worker, owner, free=()):
    """Each request that the worker saw has a receipt, and a charge unless its error code is in `free`."""
    receipts = list(Receipt.objects.order_by("pk"))
    assert len(receipts) == len(worker.requests) >= 2
    assert [(each.error_code, each.cost_nanos) for each in receipts if each.outcome != "completed"] == [
        (code, 0) for code in free
    ]
    owed = {
        CHARGE_KEY_PREFIX + each.request_id: 1000 * each.prompt_tokens + 2000 * each.completion_tokens
        for each in receipts
        if each.outcome == "completed"
    }
    charges = LedgerEntry.objects.filter(kind=LedgerEntry.Kind.CHARGE)
    assert {each.idempotency_key: -each.amount_nanos for each in charges} == owed
    assert 10 * 10**9 - owner.balance().balance_nanos == sum(each.cost_nanos for each in receipts) == sum(owed.values())


def test_an_agent_finishes_a_task_with_its_shell(agent, word, worker, owner):
    model = worker.script.reply = Model(agent.shell(COPY))
    run = agent.run(TASK)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, f"The answer is {word}.")
    assert (agent.project / "copy.txt").read_text() == word + "\n"
    [messages] = model.tool_turns
    [answer], [result] = ([each for each in messages if each["role"] == role] for role in ("assistant", "tool"))
    assert (answer["reasoning"], answer["content"]) == (THOUGHT * 4, "I will look.")
    assert [call["id"] for call in answer["tool_calls"]] == [result["tool_call_id"]]
    assert word in result["content"]
    assert model.summaries == 0
    assert_metered(worker, owner)


@only(Codex)
def test_codex_edits_with_its_free_text_tool(agent, word, worker, owner):
    patch = f'*** Begin Patch\n*** Update File: note.txt\n@@\n-{word}\n+"café" \\ {word}\n*** End Patch\n'
    model = worker.script.reply = Model(("apply_patch", json.dumps({"input": patch})))
    run = agent.run("Edit note.txt.", "--config", f'model_catalog_json="{agent.catalogue()}"')
    assert (run.returncode, run.stdout) == (0, f"The answer is {word}.\n")
    assert (agent.project / "note.txt").read_text() == f'"café" \\ {word}\n'
    offered = {tool["function"]["name"]: tool["function"] for tool in worker.requests[0][1]["tools"]}
    assert "*** Begin Patch" in offered["apply_patch"]["parameters"]["properties"]["input"]["description"]
    [[*_, answer, result]] = model.tool_turns
    assert json.loads(answer["tool_calls"][0]["function"]["arguments"]) == {"input": patch}
    assert "Success" in result["content"]
    assert_metered(worker, owner)


def test_a_session_outlives_the_model_opening_an_image(agent, worker, owner):
    image = agent.project / "dot.png"
    image.write_bytes(base64.b64decode(PNG))
    tool, argument = agent.image_reader
    model = worker.script.reply = Model((tool, json.dumps({argument: str(image)})))
    assert agent.run("Look at dot.png.").returncode == 0
    assert len(model.tool_turns) == 1
    assert_metered(worker, owner)


def test_an_agent_asks_again_for_free_when_a_worker_dies_in_mid_stream(agent, word, worker, owner):
    dies = {"word": "lost ", "pause_after": 2, "then": b"", "seconds_a_chunk": 0.05}
    model = worker.script.reply = Model(agent.shell(COPY), mishap=dies)
    run = agent.run(TASK)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, f"The answer is {word}.")
    assert len(model.tool_turns) == 2
    assert_metered(worker, owner, free=["worker_failed"])


@only(ClaudeCode, Opencode)
def test_an_agent_compacts_on_the_context_error(agent, word, worker, owner):
    model = worker.script.reply = Model(agent.shell(COPY), mishap={"context": 100})
    run = agent.run(TASK)  # opencode's exit status is 1 after any error, even one that it recovers from
    assert run.stdout.splitlines()[-1] == f"The answer is {word}."
    assert model.summaries
    assert_metered(worker, owner, free=["context_length_exceeded"])


@only(Codex)
def test_codex_knows_the_context_error_and_does_not_retry(agent, word, worker, owner):
    worker.script.reply = Model(agent.shell(COPY), mishap={"context": 100})
    run = agent.run(TASK)
    assert (run.returncode, len(worker.requests)) == (1, 2)
    assert "ran out of room in the model's context window" in run.stderr
    assert_metered(worker, owner, free=["context_length_exceeded"])


def test_an_agent_that_is_told_the_context_length_compacts_before_it_is_full(agent, word, worker, owner):
    agent.context = 60_000  # far less than any of them assumes
    model = worker.script.reply = Model(agent.shell(COPY), opening={"text": "a " * 25_000, "tokens_a_chunk": 5000})
    run = agent.run(TASK + " a" * 30_000)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, f"The answer is {word}.")
    assert model.summaries
    assert_metered(worker, owner)
