"""The TypeScript that the site offers, through the compiler's strict checks and OpenAI's own SDK."""

import os
import subprocess

import pytest

from draftline.usage.models import Receipt
from draftline_web.pages import snippets
from tests.agents.clients import MODEL, PACKAGES
from tests.platform.gateway.test_retrieval import encoder  # noqa: F401 - a fixture
from tests.support import pictures

pytestmark = pytest.mark.process

COMPILE = [PACKAGES / ".bin/tsc", "--strict", "--module", "nodenext", "--target", "es2022", "--types", "node"]
CHAT = [{"role": "system", "content": 'Say "café" `${so}`\n\\'}, {"role": "user", "content": "Hi"}]


def run(command, folder, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


def run_snippet(gateway, secret, folder, **variables):
    body = {"model": MODEL, "messages": CHAT, "max_tokens": 64, "temperature": 0.5, "seed": 7}
    return run_typescript(snippets.calls(f"{gateway.url}/v1", body, secret), folder, **variables)


def run_typescript(calls, folder, **variables):
    [snippet] = (each for each in calls if each.slug == "typescript")
    (folder / "call.mts").write_text(snippet.code, encoding="utf-8")
    (folder / "node_modules").symlink_to(PACKAGES)
    compiled = run([*COMPILE, "call.mts"], folder)
    assert compiled.returncode == 0, compiled.stdout
    return run(["node", "call.mjs"], folder, **variables)


@pytest.mark.parametrize("holds_the_key", [True, False])
def test_it_streams_a_charged_answer(gateway, worker, owner, tmp_path, holds_the_key):
    owner.give("1")
    worker.script.reply = lambda _: {"text": "Here it is."}
    secret, variables = (owner.secret, {}) if holds_the_key else (None, {snippets.KEY_VARIABLE: owner.secret})
    done = run_snippet(gateway, secret, tmp_path, **variables)
    assert (done.returncode, done.stdout) == (0, "Here it is."), done.stderr
    assert worker.requests[0][1]["messages"] == CHAT
    assert owner.balance().balance_nanos == 10**9 - Receipt.objects.get().cost_nanos < 10**9


def test_without_our_variable_it_does_not_send_the_key_that_is_meant_for_openai(gateway, worker, owner, tmp_path):
    owner.give("1")
    done = run_snippet(gateway, None, tmp_path, OPENAI_API_KEY=owner.secret)
    assert "Missing credentials" in done.stderr
    assert worker.requests == []


@pytest.mark.usefixtures("encoder")
@pytest.mark.parametrize(("model", "kind", "said"), [("embed", "embedding", "4 [ 16, 4,"), ("rank", "rerank", "Oslo")])
def test_it_embeds_and_reranks(gateway, owner, tmp_path, model, kind, said):
    owner.give("1")
    done = run_typescript(snippets.first_calls(f"{gateway.url}/v1", model, owner.secret, kind), tmp_path)
    assert said in done.stdout and len(done.stdout.splitlines()) == 3, done.stderr


def test_it_sends_an_image_from_a_file(gateway, worker, owner, tmp_path):
    owner.give("1")
    pictures.let_see()
    (tmp_path / "image-1.png").write_bytes(pictures.plain())
    said = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "image-1.png"}}]}]
    calls = snippets.calls(f"{gateway.url}/v1", {"model": MODEL, "messages": said}, owner.secret)
    assert run_typescript(calls, tmp_path).returncode == 0
    assert pictures.files_sent(worker) == [pictures.plain()]
