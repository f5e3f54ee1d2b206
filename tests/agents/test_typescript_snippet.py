"""The TypeScript that the site offers, through the compiler's strict checks and OpenAI's own SDK."""

import os
import subprocess

import pytest

from draftline.usage.models import Receipt
from draftline_web.pages import snippets
from tests.agents.clients import MODEL, PACKAGES

pytestmark = pytest.mark.process

COMPILE = [PACKAGES / ".bin/tsc", "--strict", "--module", "nodenext", "--target", "es2022", "--types", "node"]
CHAT = [{"role": "system", "content": 'Say "café" `${so}`\n\\'}, {"role": "user", "content": "Hi"}]


def run(command, folder, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


def run_snippet(gateway, secret, folder, **variables):
    body = {"model": MODEL, "messages": CHAT, "max_tokens": 64, "temperature": 0.5, "seed": 7}
    [snippet] = (each for each in snippets.calls(f"{gateway.url}/v1", body, secret) if each.slug == "typescript")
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
