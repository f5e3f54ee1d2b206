"""`draftline worker` and `draftline up` with vLLM, and `up` in front of a running server."""

import json
import shlex
import subprocess
from datetime import timedelta
from importlib import import_module

import psutil
import pytest
import requests
from django.apps import apps
from django.utils import timezone
from typer.testing import CliRunner

from draftline.catalogue import embedded, offers, snapshot
from draftline.catalogue.models import Declaration, Model
from draftline.cli import up_worker, welcome
from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups, probe
from draftline.fleet.models import Worker, WorkerSettings
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding, controls
from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting import supervisor
from tests.support import checkpoint_configs as configs
from tests.support import stand_in_vllm
from tests.support.commands import one_line_of, run, run_json, serving
from tests.support.waiting import wait_until


@pytest.fixture
def invoke(monkeypatch):
    """In this process, for commands that stop before they start anything."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout


def chat(environment, url, model, **fields):
    key = run_json(environment, "admin", "create-org", "acme", "--credit", "1")["api_key"]
    headers = {"authorization": f"Bearer {key}"}
    body = {"model": model, "messages": [{"role": "user", "content": "hi"}], **fields}
    answer = requests.post(f"{url}/v1/chat/completions", json=body, headers=headers)
    assert answer.ok, answer.text
    return answer.json(), requests.get(f"{url}/v1/models/{model}", headers=headers).json()


def test_up_serves_a_preset_with_its_defaults_and_its_speculation_figures(environment, tmp_path):
    configs.write(tmp_path / "Qwen/Qwen3.8-27B", configs.qwen())
    configs.write(tmp_path / "incoai/Qwen3.8-27B-DFlash2", configs.drafter_for(configs.qwen()))
    environment["DRAFTLINE_VLLM"] = str(stand_in_vllm.install(tmp_path))
    arguments = ["--preset", "qwen3.8-27b", "--", "--max-model-len", "4096"]
    with serving(environment, *arguments, command="up", cwd=tmp_path, stdout=subprocess.PIPE) as up:
        answer, published = chat(environment, up.url, "qwen3.8-27b", reasoning_effort="low")
        up.terminate()
        welcome = up.communicate()[0]

    assert answer["usage"]["speculation"]["acceptance_length"] == 3
    assert published["context_length"] == 4096
    assert published["default_parameters"] == {"temperature": 1, "top_p": 0.95, "top_k": 20}
    sent = json.loads((tmp_path / "request.json").read_text())
    assert published["default_parameters"].items() <= sent.items()
    assert sent["chat_template_kwargs"] == {"enable_thinking": True, "reasoning_effort": "low"}
    assert "qwen3.8-27b, with the drafter incoai/Qwen3.8-27B-DFlash2" in welcome
    started = json.loads((tmp_path / "started.json").read_text())
    assert "DRAFTLINE_CHILD" not in started["variables"]
    assert not psutil.pid_exists(started["pid"])


def test_up_restarts_its_engine_as_a_joined_worker_does_and_gives_up_at_the_fourth_failure(environment, tmp_path):
    environment["DRAFTLINE_VLLM"] = str(stand_in_vllm.install(tmp_path))
    (preset := tmp_path / "m.toml").write_text('model = "a/b"\ncontext_length = 64')
    with serving(environment, "--preset", preset, command="up", stderr=subprocess.PIPE) as up:
        for _ in range(1 + supervisor.MOST_RESTARTS):
            assert any("Serving in the pool local-m" in line for line in up.stderr)
            psutil.Process(json.loads((tmp_path / "started.json").read_text())["pid"]).kill()
        assert up.wait() == 1
        assert up.stderr.read().endswith("was killed by signal 9. Its own messages above say why.\n")


def test_up_serves_again_after_a_crash_whatever_staff_have_published_and_keeps_its_workers_record(
    environment, tmp_path
):
    environment["DRAFTLINE_VLLM"] = str(stand_in_vllm.install(tmp_path))
    (preset := tmp_path / "m.toml").write_text('model = "a/b"\ncontext_length = 64')
    with serving(environment, "--preset", preset, command="up", stderr=subprocess.PIPE) as up:
        assert any("Serving in the pool local-m" in line for line in up.stderr)
        run_json(environment, "admin", "set-model", "m", "--context-length", 128)
        psutil.Process(json.loads((tmp_path / "started.json").read_text())["pid"]).kill()
        assert any("Serving in the pool local-m" in line for line in up.stderr)
        wait_until(lambda: requests.get(f"{up.url}/readyz").ok, "the worker")
        up.terminate()
        up.wait()
    [record] = run_json(environment, "admin", "list-workers")["workers"]
    assert (record["pool"], record["joined"]) == ("local-m", False)


def test_ups_worker_gets_requests_though_its_heartbeat_is_late(db, settings):
    url = "http://127.0.0.1:9"
    settings.EMBEDDED_WORKER_URLS = [url]
    embedded.register(url, "m", {"id": "m", "max_model_len": 64}, 1, is_supervised=True)
    Worker.objects.update(last_seen_at=timezone.now() - timedelta(minutes=1))
    [(_, [listed])] = snapshot.load_fleet().pools.values()
    assert (listed.url, listed.is_silent) == (url, False)


def test_up_fronts_a_running_server_and_leaves_it_running(environment, worker):
    with serving(environment, "--worker-url", f"{worker.url}/v1/", "--name", "ours", command="up") as up:
        answer, published = chat(environment, up.url, "ours")
        up.terminate()
        up.wait()
    assert (answer["usage"]["completion_tokens"], published["context_length"]) == (12, worker.script.context)
    assert worker.requests[-1][1]["model"] == "scripted"
    assert requests.get(f"{worker.url}/health").ok


def test_a_drafter_that_does_not_fit_stops_the_worker_before_vllm_starts(environment, tmp_path):
    target = configs.write(tmp_path / "target", configs.qwen())
    drafter = configs.write(tmp_path / "drafter", configs.drafter_for(configs.qwen(hidden_size=2560)))
    environment |= {"DRAFTLINE_VLLM": str(stand_in_vllm.install(tmp_path)), "DATABASE_URL": "not a database"}
    result = run(environment, "worker", "--engine", "vllm", "--model", target, "--drafter", drafter)
    assert "a hidden size of 2560, and the target's is 5120" in one_line_of(result)
    assert not (tmp_path / "started.json").exists()


def test_a_target_in_the_hubs_cache_is_read_and_a_drafter_that_cannot_be_had_is_named(environment, tmp_path):
    cached, commit = tmp_path / "models--Qwen--Qwen3.8-27B", "0" * 40
    configs.write(cached / "snapshots" / commit, configs.qwen())
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    environment |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    environment["DRAFTLINE_VLLM"] = str(stand_in_vllm.install(tmp_path))
    result = run(environment, "worker", "--preset", "qwen3.8-27b")
    assert "Cannot get config.json of incoai/Qwen3.8-27B-DFlash2" in one_line_of(result)


def test_a_dry_run_needs_nothing_and_shows_no_secret(environment, tmp_path):
    secrets = dict.fromkeys(("DRAFTLINE_WORKER_API_KEY", "DRAFTLINE_JOIN_TOKEN", "HF_TOKEN"), "hush")
    environment["DRAFTLINE_DATA_DIR"] = str(tmp_path / "absent")
    environment |= {**secrets, "HF_HUB_OFFLINE": "1", "PATH": "", "PYTHONPROFILEIMPORTTIME": "1"}
    extra = ["--model-loader-extra-config.access_key", "hush", "--otlp-traces-endpoint", "http://me:hush@traces"]
    result = run(environment, "worker", "--preset", "qwen3.5-4b", "--dry-run", "--", *extra)
    words = shlex.split(result.stdout)
    assert words[:3] == ["vllm", "serve", "Qwen/Qwen3.5-4B"]
    assert json.loads(words[words.index("--speculative-config") + 1])["model"] == "vllm/Qwen3.5-4B-DFlash2"
    assert "hush" not in result.stdout
    assert not {"torch", "vllm"} & {line.split()[-1] for line in result.stderr.splitlines()}
    assert not (tmp_path / "absent").exists()


def test_a_dry_run_does_not_ask_the_hub_for_a_drafters_block(invoke, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert '"num_speculative_tokens":7' in invoke("worker --engine vllm --model a/b --drafter c/d --dry-run")


def test_the_list_of_presets_says_what_each_needs(invoke):
    [row] = [line for line in invoke("worker --list-presets").splitlines() if line.startswith("deepseek-v4.1-flash ")]
    assert "4 x H200" in row


def test_a_torch_worker_that_joins_runs_one_that_does_not(invoke, monkeypatch):
    calls = []
    monkeypatch.setattr(supervisor, "run", lambda *given: calls.append(given) or 0)
    monkeypatch.setenv("DRAFTLINE_WORKER_URL", "http://127.0.0.1:9")
    invoke("worker --join http://127.0.0.1:8 --port 9 --drafter none --max-concurrency 3 --ready-file ready")
    [(launch, options)] = calls
    assert (options.join_url, options.advertise) == ("http://127.0.0.1:8", "http://127.0.0.1:9")
    assert (options.ready_file.name, options.drain_seconds) == ("ready", 300)
    assert (launch.engine, launch.served_model, launch.port, launch.max_concurrency) == ("torch", "smollm2-135m", 9, 3)
    assert "--join" not in launch.command
    assert shlex.split(invoke(shlex.join([*launch.command[4:], "--dry-run"]))) == launch.command


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("worker --preset qwen3.8-27B-fp-8", "Did you mean qwen3.8-27b-fp8"),
        ("worker --engine vllm", "needs --preset or --model"),
        ("worker --engine torch --preset qwen3.5-4b", "--preset is for vLLM"),
        ("worker --preset qwen3.5-4b --model a/b", "--model conflicts with --preset"),
        ("worker --preset qwen3.5-4b --device cpu", "--device is for the torch engine"),
        ("worker -- --enforce-eager", "'--enforce-eager' can only be for vLLM"),
        ("worker --advertise http://127.0.0.1:9", "Add --join"),
        ("worker --no-plugin", "--no-plugin can only be for vLLM"),
        ("worker --join ''", "--join is empty"),
        ("up --preset qwen3.5-4b --no-worker", "--preset conflicts with --no-worker"),
        ("up --preset qwen3.5-4b --worker-url http://127.0.0.1:9", "--preset conflicts with --worker-url"),
        ("up --preset qwen3.5-4b --model a/b", "--model conflicts with --preset"),
        ("up --worker-url http://127.0.0.1:9 --drafter none", "--drafter conflicts with --worker-url"),
        ("up --context-length 100", "only for --worker-url"),
        ("up -- --enforce-eager", "can only be for vLLM"),
    ],
)
def test_a_mistake_in_the_options_is_named(invoke, line, cause):
    with pytest.raises((DraftlineError, InferenceError), match=cause):
        invoke(line)


def test_a_server_that_does_not_say_its_context_needs_to_be_told(monkeypatch):
    monkeypatch.setattr(probe, "served_models", lambda _: {"/models/Smol LM2.gguf": {"id": "/models/Smol LM2.gguf"}})
    with pytest.raises(DraftlineError, match="Give it with --context-length"):
        up_worker.FrontedServer("http://127.0.0.1:9", None, None, None, None)
    fronted = up_worker.FrontedServer("http://127.0.0.1:9", None, None, None, 2048)
    assert (fronted.name, fronted.model_entry["max_model_len"]) == ("smol-lm2", 2048)


def test_a_server_must_serve_what_is_asked_of_it(worker):
    with pytest.raises(DraftlineError, match=r"serves scripted\. Choose one with --model"):
        up_worker.FrontedServer(worker.url, "another", None, None, None)
    with pytest.raises(DraftlineError, match="takes only 131072 tokens"):
        up_worker.FrontedServer(worker.url, None, None, None, 200_000)
    worker.close()
    with pytest.raises(DraftlineError, match="Cannot connect"):
        up_worker.FrontedServer(worker.url, None, None, None, None)


def test_a_models_context_follows_its_worker_unless_staff_set_it(db):
    def register(takes, given=None):
        return embedded.register("http://127.0.0.1:9", "m", {"id": "m", "max_model_len": takes}, 1, given)

    lengths = [register(*each).context_length for each in ([4096], [1024], [4096], [4096, 2048])]
    assert lengths == [4096, 1024, 4096, 2048]
    offers.save_model(offers.find_model("m"), None, output_price_nanos=1)
    assert register(8192).context_length == 8192
    offers.save_model(offers.find_model("m"), None, context_length=3000)
    assert [register(takes).context_length for takes in (8192, 1024, 8192)] == [3000, 1024, 3000]


def test_up_keeps_the_settings_that_staff_gave_its_pool(db):
    def register(**entry):
        embedded.register("http://127.0.0.1:9", "m", {"id": "m", "max_model_len": 64, **entry}, 1, is_supervised=True)
        return lookups.find_pool("local-m")

    pool = register(default_parameters={"temperature": 1}, reasoning_efforts=["low"], quantization="int8")
    pools.change(pool, None, default_parameters={"temperature": 0.2})
    pool = register(default_parameters={"temperature": 1}, reasoning_efforts=["high"], quantization="fp32")
    assert (pool.default_parameters, pool.reasoning_efforts, pool.quantization) == (
        {"temperature": 0.2},
        ["high"],
        "fp32",
    )


def restart_up(port):
    """What it then says."""
    described = {"id": "m", "max_model_len": 64, "device": "cpu"}
    model = embedded.register(f"http://127.0.0.1:{port}", "m", described, 4, is_supervised=True)
    return welcome.text("http://localhost", [welcome.Served(model, Worker.objects.get(), described)], None, None)


def test_up_keeps_its_workers_drain_and_limit_and_says_so(db):
    assert "staff" not in restart_up(9)
    controls.set_concurrency(Worker.objects.get(), None, max_concurrency=1)
    controls.drain(Worker.objects.get(), None)
    embedded.withdraw()
    assert "resume-worker http://127.0.0.1:10`" in restart_up(10)
    assert Worker.objects.values_list("enabled", "max_concurrency").get() == (False, 1)
    controls.resume(Worker.objects.get(), None)
    assert "staff" not in restart_up(11)


@pytest.mark.parametrize("change", ["pool taken off", "pool removed", "model removed"])
def test_up_does_not_offer_again_what_staff_withdrew_and_says_how_to(db, change):
    restart_up(9)
    model, pool = offers.find_model("m"), lookups.find_pool("local-m")
    embedded.withdraw()
    if change == "pool taken off":
        offers.take_pool_off(model, pool, None)
    elif change == "pool removed":
        offers.remove_pool(pool, None)
    else:
        offers.remove_model(model, None)
    assert "add-model NAME --pool local-m" in restart_up(9)
    assert list(Model.objects.values_list("pools", flat=True)) == ([] if change == "model removed" else [None])
    offers.offer_model("m", "local-m", None, input_price_nanos=1, output_price_nanos=1, context_length=64)
    assert "staff" not in restart_up(9)


def test_an_upgrade_tells_a_context_that_staff_set_from_one_that_up_lowered(db):
    for name in ("lowered", "chosen"):
        embedded.register("http://127.0.0.1:9", name, {"id": name, "max_model_len": 4096}, 1)
    offers.save_model(offers.find_model("chosen"), None, context_length=3000)
    offers.offer_model("added", "gpus", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    Model.objects.exclude(name="added").update(context_length=1024)
    Model.objects.update(chosen_context_length=7)
    import_module("draftline.fleet.migrations.0010_who_chose_each_context").note_choices(apps, None)
    chosen = dict(Model.objects.values_list("name", "chosen_context_length"))
    assert chosen == {"lowered": None, "chosen": 3000, "added": 99}


def test_an_upgrade_keeps_what_up_has_started_and_the_drains_of_joined_workers(db):
    Declaration.objects.create(subject="up local-m", values={})
    adding.register("http://127.0.0.1:8", "gpus", None)
    Worker.objects.update(enabled=False, secret_hash="joined")
    migration = import_module("draftline.fleet.migrations.0014_embedded_pools_and_kept_drains")
    migration.move_first_starts(apps, None)
    migration.keep_drains(apps, None)
    assert not Declaration.objects.exists()
    assert WorkerSettings.objects.get(url="http://127.0.0.1:8").values == {"enabled": False}
    described = {"id": "m", "max_model_len": 64}
    assert embedded.register("http://127.0.0.1:9", "m", described, 4, is_supervised=True) is None


def test_a_server_that_is_already_in_a_pool_is_not_fronted_again(db):
    adding.register("http://127.0.0.1:9", "gpus", None)
    with pytest.raises(DraftlineError, match="already in the pool gpus"):
        embedded.register("http://127.0.0.1:9", "m", {"id": "m", "max_model_len": 10}, 1)


@pytest.mark.parametrize("engine", ["", "--preset qwen3.5-4b"])
def test_in_production_a_worker_that_others_can_reach_needs_a_key(invoke, monkeypatch, engine):
    started = []
    monkeypatch.setattr("draftline.cli.worker._serve_with_torch", lambda launch, *_: started.append(launch.host))
    monkeypatch.setattr(supervisor, "run", lambda launch, _: started.append(launch.host) or 0)
    monkeypatch.setattr("draftline_inference.vllm.checks.before_loading", lambda _: None)
    monkeypatch.setenv("DRAFTLINE_ENV", "production")
    monkeypatch.setenv("DRAFTLINE_WORKER_API_KEY", " ")
    for host in ("0.0.0.0", "::", "''"):
        with pytest.raises(DraftlineError, match="Set DRAFTLINE_WORKER_API_KEY"):
            invoke(f"worker {engine} --host {host}")
    invoke(f"worker {engine} --host 0.0.0.0 --dry-run")
    invoke(f"worker {engine}")
    monkeypatch.setenv("DRAFTLINE_WORKER_API_KEY", "k" * 32)
    invoke(f"worker {engine} --host 0.0.0.0")
    assert started == ["127.0.0.1", "0.0.0.0"]
