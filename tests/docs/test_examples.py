"""The manual's examples work as they are written."""

import json
import os
import subprocess
from contextlib import closing

import pytest
from aiohttp import web

from draftline.batches import checking, ending
from draftline.catalogue import offers
from draftline.fleet.traits import USUAL_PARAMETERS
from draftline.fleet.workers import adding
from draftline.usage.models import Receipt
from draftline_inference.vllm import preset as presets
from tests.platform.gateway.conftest import gateway  # noqa: F401 - a fixture
from tests.support.admin_commands import admin, parse, printed
from tests.support.manual import MODEL, PAGES, SITE, command_lines, examples
from tests.support.other_kinds import other_kinds_on_offer
from tests.support.pictures import plain
from tests.support.scripted_worker import ScriptedWorker

# `make test-agents` runs the frameworks' examples.
PYTHON = [(page, code) for page in PAGES if "frameworks" not in page for code in examples(page, "python")]
CURL = [(page, code) for page in PAGES for code in examples(page, "sh") if code.startswith("curl")]


class LikeTheBuiltInWorker(ScriptedWorker):
    async def _models(self, request):
        model = {"id": MODEL, "max_model_len": 8192, "supported_parameters": [*USUAL_PARAMETERS, "speculation"]}
        return web.json_response({"object": "list", "data": [model]})


@pytest.fixture
def worker(transactional_db):
    def reply(body):
        return {"calls": [("weather", '{"city": "Rome"}')]} if "tools" in body else {"text": "Rome is sunny."}

    with closing(LikeTheBuiltInWorker(context=8192, reply=reply, speculates=False)) as worker:
        offers.offer_model(MODEL, "main", None, input_price_nanos=10**8, output_price_nanos=10**8, context_length=8192)
        adding.register(worker.url, "main", None)
        with other_kinds_on_offer(reply):
            yield worker


@pytest.fixture
def localised(gateway, owner, monkeypatch, tmp_path):  # noqa: F811
    """Points an example at this test's gateway, with a key that has credit."""
    owner.give("1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "picture.png").write_bytes(plain())
    monkeypatch.setenv("DRAFTLINE_API_KEY", owner.secret)
    return lambda code: code.replace(SITE, gateway.url).replace("YOUR_KEY", owner.secret)


@pytest.mark.process  # an image's decoder
@pytest.mark.parametrize(("page", "code"), PYTHON, ids=[page for page, _ in PYTHON])
def test_python_prints_a_charged_answer(localised, capsys, monkeypatch, page, code):
    if "batches" in code:  # the jobs run while it sleeps
        monkeypatch.setattr("draftline.batches.runner.POLL_SECONDS", 0.05)
        code = code.replace("time.sleep(1)", "checking.check_all(); ending.end_all()")
    assert SITE in code
    exec(compile(localised(code), page, "exec"), {"checking": checking, "ending": ending})
    assert "Rome" in capsys.readouterr().out
    assert Receipt.objects.filter(cost_nanos__gt=0).exists()


@pytest.mark.process
@pytest.mark.parametrize("code", [code for _, code in CURL], ids=[page for page, _ in CURL])
def test_curl_succeeds(localised, owner, code):
    assert SITE in code
    admin("create-promo", "LAUNCH", "--credit", 5)
    token = owner.browser.post("/api/v1/tokens", {"name": "Books", "scopes": ["usage:read"]}, "application/json")
    environment = {**os.environ, "MANAGEMENT_TOKEN": token.json()["data"]["secret"]}
    script = f'curl() {{ command curl --silent --fail-with-body "$@"; }}\n{localised(code)}'
    done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if command_lines(page)])
def test_the_command_line_takes_every_command(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in command_lines(page):
        if preset := parse(arguments).get("preset"):
            presets.choose(preset)


def follow(page, but=()):
    """Runs the page's `draftline admin` commands in order."""
    for first, *arguments in command_lines(page):
        if first == "admin" and arguments[0] not in but:
            printed(*arguments)


def test_an_operator_can_follow_the_pages_in_order(db):
    for page in ("README", "models", "console"):
        follow(f"docs/running/{page}.md")
    # What is left out needs a running server, or an id of the reader's own.
    follow("docs/running/pools.md", but=("set-worker-key", "add-worker"))
    follow("docs/running/customers.md", but=("revoke-grant", "refund"))
    follow("docs/running/other-servers.md", but=("add-worker",))
    offered = json.dumps(admin("list-models"))
    assert all(f'"{name}"' in offered for name in ("smollm2-360m", "medium", "qwen", "h100", "canary", "overflow"))


def test_the_deployment_declares_its_pools_and_models(db, monkeypatch):
    monkeypatch.setenv("CPU_JOIN_TOKEN", "c" * 64)
    monkeypatch.setenv("GPU_JOIN_TOKEN", "g" * 64)
    follow("docs/running/deploying.md")
    assert "qwen3.8-27b" in printed("list-models")


def test_the_example_preset_loads(tmp_path):
    [text] = examples("docs/running/vllm.md", "toml")
    (tmp_path / "mine.toml").write_text(text)
    (tmp_path / "mine.jinja").write_text("{{ messages }}")
    name, preset = presets.choose(str(tmp_path / "mine.toml"))
    assert (name, preset.gpus) == ("mine", 2)
