"""`draftline up` with several models, and `draftline worker` with one that embeds or reranks."""

import json
import shlex
import subprocess
import sys
from decimal import Decimal

import psutil
import pytest
import requests
import typer
from typer.testing import CliRunner

from draftline.catalogue import embedded, offers
from draftline.catalogue.models import Model
from draftline.cli import up_models, welcome
from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from draftline.fleet.models import Worker
from draftline_inference.core.defaults import DEFAULT_MODEL, SMALL_EMBEDDING_MODEL
from draftline_inference.hosting import supervisor
from draftline_inference.hosting.metrics import tokens_in
from tests.support.calls import Api
from tests.support.commands import run, run_json, serving
from tests.support.waiting import free_port

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ENTRIES = {
    "chat": {"drafter": None},
    "embedder": {"kind": "embedding", "dimensions": 8, "drafter": None, "supported_parameters": []},
    "reranker": {"kind": "rerank", "drafter": None, "supported_parameters": []},
}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Checkpoints in the working folder, with just the files that show their kinds."""
    monkeypatch.chdir(tmp_path)
    for name in ("chat", "other", "v2/Chat", "embedder", "reranker"):
        (tmp_path / name).mkdir(parents=True)
        architecture = "BertForSequenceClassification" if name == "reranker" else "Qwen3ForCausalLM"
        (tmp_path / name / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    (tmp_path / "embedder/modules.json").write_text("[]")


def plan(line):
    context = typer.main.get_command(app).commands["up"].make_context("up", shlex.split(line))
    return context, up_models.launches(context, context.params["model"] or [DEFAULT_MODEL])


def test_each_model_gets_a_worker_with_the_options_that_suit_it(folders):
    _, launches = plan("--model embedder --model chat --name ours --drafter d --precision int8 --device cpu")
    embedder, chat = (shlex.join(each.command) for each in launches)
    assert "--drafter d --device cpu --precision int8" in chat
    assert "--model embedder --device cpu --precision auto" in embedder
    assert [(each.served_model, each.max_concurrency) for each in launches] == [("embedder", 64), ("ours", 8)]
    assert [bool(each.with_drafter) for each in launches] == [False, True]
    assert launches[0].port != launches[1].port
    assert len(plan("--model chat --model other --drafter none --precision int8")[1]) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--model chat --model embedder --model chat", "--model chat is given twice"),
        ("--model chat --model v2/Chat", "would both be named chat"),
        ("--model chat --model embedder --name Embedder", "would both be named embedder"),
        ("--model chat --model other --name ours", "--name is for one model, and could mean chat or other"),
        ("--model chat --model other --drafter d", "--drafter is for one model"),
        ("--model embedder --model reranker --name ours", "none of these does"),
        ("--model embedder --precision int8", "--precision is for a model that generates text, and embedder makes"),
    ],
)
def test_options_that_do_not_fit_the_models_are_refused(folders, line, cause):
    with pytest.raises(DraftlineError, match=cause):
        plan(line)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("up --worker-url http://127.0.0.1:9 --model a --model b", "offers one model"),
        ("worker --model reranker --drafter d --port {port}", "--drafter is for a model that generates text"),
        ("worker --model embedder --cache-tokens 64 --join http://127.0.0.1:9", "--cache-tokens is for a model"),
    ],
)
def test_a_command_names_the_option_that_it_cannot_honour(folders, monkeypatch, line, cause):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(DraftlineError, match=cause):
        CliRunner().invoke(app, line.format(port=free_port()), catch_exceptions=False)


def test_a_worker_that_joins_tells_its_kind_before_it_loads(folders, monkeypatch):
    launches = []
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(supervisor, "run", lambda launch, _: launches.append(launch) or 0)
    CliRunner().invoke(app, "worker --model reranker --join http://127.0.0.1:9", catch_exceptions=False)
    assert [(each.traits, each.with_drafter) for each in launches] == [({"kind": "rerank"}, None)]


@pytest.mark.parametrize(
    ("line", "kept"), [("--port 81", f" --model {DEFAULT_MODEL}"), ("--model chat --model reranker --name ours", "")]
)
def test_the_command_that_adds_embeddings_keeps_the_models_and_options(folders, monkeypatch, line, kept):
    monkeypatch.setattr(sys, "argv", ["draftline", "up", *line.split()])
    assert (
        up_models.command_with_embeddings(*plan(line)) == f"draftline up {line}{kept} --model {SMALL_EMBEDDING_MODEL}"
    )


def start(**entries):
    """Register workers as a start of `up` does, and return its welcome."""
    embedded.withdraw()
    served = []
    for port, (name, entry) in enumerate(entries.items(), 1):
        url, entry = f"http://127.0.0.1:{port}", {"id": name, "max_model_len": 64, "device": "cpu", **entry}
        model = embedded.register(url, name, entry, 4, is_supervised=True)
        served.append(welcome.Served(model, embedded.worker_at(url), entry))
    return welcome.text("http://localhost", served, None, None, "THE COMMAND")


def prices():
    return {model.name: (model.input_price_nanos, model.output_price_nanos) for model in Model.objects.all()}


def test_each_kind_gets_its_first_prices_and_a_model_that_is_left_out_keeps_what_staff_set(db):
    said = start(**ENTRIES)
    assert all(each in said for each in ("no drafter (generation)", "embedder (embedding)", "reranker (rerank)"))
    assert "THE COMMAND" not in said
    assert prices() == {"chat": (10**8, 4 * 10**8), "embedder": (2 * 10**7, 0), "reranker": (2 * 10**7, 0)}
    assert [each.takes_drafters for each in Worker.objects.order_by("url")] == [True, False, False]
    offers.save_model(offers.find_model("embedder"), None, input_price_nanos=7)
    offers.save_model(offers.find_model("reranker"), None, enabled=False)

    said = start(chat=ENTRIES["chat"])
    assert "embedder is on offer, but has no worker" in said and "`THE COMMAND`" in said
    assert "reranker" not in said
    said = start(**ENTRIES)
    assert "no worker" not in said and "reranker (rerank, switched off by staff)" in said
    assert prices()["embedder"] == (7, 0)


@pytest.mark.parametrize(("first", "second"), [("chat", "embedder"), ("embedder", "chat"), ("embedder", "reranker")])
def test_a_name_cannot_pass_to_a_model_of_another_kind(db, first, second):
    start(ours=ENTRIES[first])
    with pytest.raises(DraftlineError, match="Choose another --name"):
        start(ours=ENTRIES[second])


def test_a_model_that_cannot_load_stops_up_with_its_message(environment, folders):
    result = run(environment, "up", "--port", free_port(), "--model", "chat", "--model", "other", "--device", "abacus")
    assert result.returncode == 1
    assert "has no device 'abacus'" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.model
def test_up_serves_three_kinds_of_model_and_charges_each_workers_count(environment):
    models = [f"--model={each}" for each in (DEFAULT_MODEL, SMALL_EMBEDDING_MODEL, RERANKER)]
    with serving(environment, *models, "--drafter=none", command="up", stdout=subprocess.PIPE) as up:
        api = Api(up.url, run_json(environment, "admin", "create-org", "acme", "--credit", "1")["api_key"])
        urls = {each["pool"]: each["url"] for each in run_json(environment, "admin", "list-workers")["workers"]}

        def counted(model):
            return int(tokens_in(requests.get(f"{urls[f'local-{model}']}/metrics").text))

        embedder, reranker = "all-minilm-l6-v2", "ms-marco-minilm-l6-v2"
        texts, before = ["The cat sleeps.", "Paris is the capital of France."], [counted(embedder), counted(reranker)]
        with api.sdk() as sdk:
            messages = [{"role": "user", "content": "Hi"}]
            chat = sdk.chat.completions.create(model="smollm2-135m", messages=messages, max_tokens=4)
            vectors = sdk.embeddings.create(model=embedder, input=texts)
            asked = {"model": reranker, "query": "What is France's capital?", "documents": texts}
            ranking = sdk.post("/rerank", body=asked, cast_to=object)
        tokens = [counted(embedder) - before[0], counted(reranker) - before[1]]
        children = psutil.Process(up.pid).children(recursive=True)
        # Of all its processes, only the two that run sentence-transformers have loaded its scikit-learn.
        assert sum(any("sklearn" in each.path for each in child.memory_maps()) for child in children) == 2
        assert any("ms-marco-minilm-l6-v2 (rerank)" in line for line in up.stdout)
        up.terminate()
        assert up.wait() == 0

    assert chat.usage.completion_tokens == 4
    assert [len(each.embedding) for each in vectors.data] == [384, 384]
    assert [each["index"] for each in ranking["results"]] == [1, 0]
    assert [vectors.usage.total_tokens, ranking["usage"]["total_tokens"]] == tokens == [15, 31]
    costs = [Decimal(str(cost)) for cost in (vectors.usage.cost, ranking["usage"]["cost"])]
    assert costs == [count * Decimal("0.02") / 10**6 for count in tokens]
    assert not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)
    assert run(environment, "audit").returncode == 0
