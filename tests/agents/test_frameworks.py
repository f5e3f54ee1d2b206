"""The manual's examples for LangChain, Pydantic AI and the Vercel AI SDK, each in its real framework."""

import os
import subprocess

import pytest

from draftline.usage.models import Receipt
from tests.agents.clients import MODEL, PACKAGES
from tests.support import manual

pytestmark = pytest.mark.process

PAGE = "docs/api/frameworks.md"
PYTHON = [manual.ROOT / ".tools/frameworks/bin/python", "-c"]
NODE = ["node", "--input-type=module", "--eval"]
LANGCHAIN, PYDANTIC_AI = manual.examples(PAGE, "python")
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

    return run


@pytest.mark.parametrize(
    ("program", "code"),
    [(PYTHON, LANGCHAIN), (PYTHON, PYDANTIC_AI), (NODE, VERCEL)],
    ids=["LangChain", "Pydantic AI", "Vercel"],
)
def test_it_runs_a_tool_and_pays_for_both_turns(run, owner, program, code):
    done = run(program, code)
    assert done.returncode == 0, done.stderr
    assert "The tool says: It is sunny in Rome." in done.stdout
    first, second = Receipt.objects.values_list("cost_nanos", flat=True)
    assert owner.balance().balance_nanos == 10**9 - first - second < 10**9


def test_vercels_default_provider_is_refused_its_second_turn(run, worker):
    done = run(NODE, VERCEL.replace("createOpenAICompatible", "createOpenAI").replace("openai-compatible", "openai"))
    assert "Nothing is stored here" in done.stderr
    assert len(worker.requests) == 1
