"""Roll-outs under steady traffic, with real workers and a real gateway."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.db import connection

from draftline.accounts.models import Tier
from draftline.catalogue import offers
from draftline.core import data_dir
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups, probe
from draftline.fleet.drafters import progress, versions
from draftline.fleet.drafters.rollouts import roll_back, roll_out
from draftline.fleet.pools import join_tokens
from draftline.usage.models import Receipt
from tests.cluster.steady import Steady
from tests.platform.gateway.conftest import gateway  # noqa: F401
from tests.support import checkpoint_configs as configs
from tests.support import drafters, stand_in_vllm
from tests.support.calls import Api, answer
from tests.support.commands import embedded_environment, serving
from tests.support.waiting import free_port, wait_until

pytestmark = pytest.mark.process

KEY = "between-us"
# This gateway learns and reports within 0.1 s, so its workers can wait less for it and keep the usual margin.
WORKER = """
from draftline.cli.main import main
from draftline_inference.hosting import supervisor
supervisor.GATEWAYS_KNOW_SECONDS = 0.9
main()"""


@pytest.fixture
def worker(transactional_db, settings, monkeypatch):
    """In place of the one that `gateway` comes with: an empty pool."""
    settings.WORKER_API_KEY = KEY
    for name in ("HEARTBEAT_SECONDS", "ROLLING_HEARTBEAT_SECONDS"):
        monkeypatch.setattr(f"draftline.fleet.workers.joining.{name}", 0.25)
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0.05)
    monkeypatch.setattr("draftline.fleet.load.REPORT_SECONDS", 0.05)
    monkeypatch.setattr("draftline.gateway.routing.router.REPLAN_SECONDS", 0.05)
    offers.offer_model("tiny", "main", None, input_price_nanos=1000, output_price_nanos=1000, context_length=4096)


def test_a_roll_out_a_failing_drafter_and_a_roll_back_lose_no_request(gateway, owner, tmp_path):  # noqa: F811
    pool = lookups.find_pool("main")
    environment = embedded_environment(tmp_path) | {
        "DRAFTLINE_JOIN_TOKEN": join_tokens.rotate(pool, None),
        "DRAFTLINE_WORKER_API_KEY": KEY,
        "DRAFTLINE_VLLM": str(stand_in_vllm.install(tmp_path)),
    }
    target = configs.write(tmp_path / "target", configs.qwen())
    owner.give("100")

    def drafter(name, **script):
        """Its engine's answers repeat its name, which shows who really served them."""
        return drafters.write(tmp_path / name, script={"word": f"{name} ", "seconds_a_chunk": 0.05, **script})

    def join():
        arguments = [
            "--engine",
            "vllm",
            "--model",
            target,
            "--drafter",
            own,
            "--port",
            free_port(),
            "--join",
            gateway.url,
        ]
        command = [sys.executable, "-P", "-c", WORKER, "worker", *map(str, arguments), "--", "--max-model-len", "4096"]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=environment)).kill)

    def finish(rollout):
        return [each.step for each in progress.wait(rollout, timeout_seconds=120).workers]

    own = drafter("own")
    good = versions.add_version(pool, drafter("main:v1"), None, judgement=drafters.judged())
    bad = versions.add_version(pool, drafter("main:v2", error="Out of memory"), None, judgement=drafters.judged(1))
    with ExitStack() as stack:
        join()
        wait_until(lookups.live_workers().exists, "the first worker", seconds=120)
        with closing(Steady([gateway], owner.secret, "tiny", clients=3)) as traffic:
            traffic.wait_for(3)
            assert finish(roll_out(pool, good, None)) == ["current"]  # a pool of one
            join()
            wait_until(lambda: lookups.live_workers().filter(drafter="main:v1").count() == 2, "the second", seconds=120)
            with pytest.raises(DraftlineError, match=r"main:v2 halted.*RuntimeError: Out of memory.*has main:v1"):
                finish(roll_out(pool, bad, None))
            wait_until(lambda: lookups.live_workers().filter(drafter="main:v1").count() == 2, "its return", seconds=120)
            assert finish(roll_back(pool, None)) == ["current", "current"]
            traffic.wait_for(6)

    assert [each.error for _, each in traffic.calls if each.error or each.finish_reason != "stop"] == []
    served_by = {each.id: each.text.split()[0] for _, each in traffic.calls}
    assert dict(Receipt.objects.values_list("response_id", "drafter")) == served_by
    assert set(served_by.values()) == {"own", "main:v1"} and traffic.calls[-1][1].text.startswith("own")


def test_the_torch_worker_of_up_changes_its_drafter_while_requests_wait(transactional_db, owner, tmp_path):
    from tests.inference import tiny  # slow to load, and the run on PostgreSQL collects this file too

    target, drafter = tiny.write_target(tmp_path / "target"), tiny.write_drafter(tmp_path / "drafter")
    options = ["--model", target, "--drafter", "none", "--name", "tiny", "--device", "cpu"]
    Tier.objects.all().delete()
    owner.give("1")
    with serving(this_database(tmp_path), *options, command="up", stdout=subprocess.DEVNULL) as up:
        api, pool = Api(up.url, owner.secret), lookups.find_pool("local-tiny")

        def ask(**fields):
            whole = answer(api.chat(max_tokens=12, temperature=0, **fields))
            assert whole.error is None
            speculation, named = whole.usage["speculation"], api.get("/v1/generation", id=whole.id)["drafter"]
            assert (speculation["mode"] == "off") == (not speculation["drafted"])
            return whole.text, "drafter" in (speculation.get("proposers") or ()), named

        text, *speculation = ask()
        assert speculation == [False, None]  # it may copy
        roll_out(pool, versions.add_version(pool, drafter, None, judgement=drafters.judged()), None)
        answers = set()
        while progress.of(pool).rollout.state == "rolling":
            answers.add(ask())
        # The engine drafts only while that pays.
        assert answers | {ask()} <= {(text, False, None), (text, False, "local-tiny:v1"), (text, True, "local-tiny:v1")}
        assert ask(speculation={"mode": "off"}) == (text, False, None)
        assert api.get("/v1/models")[0]["drafter"] == "local-tiny:v1"
        folder = Path(probe.get_json(f"{pool.workers.get().url}/health")["drafter"])
        assert (folder / "model.safetensors").read_bytes() == (drafter / "model.safetensors").read_bytes()
        up.terminate()
        up.wait()
    assert not folder.exists()


def test_up_goes_back_from_a_failing_drafter_and_starts_again_with_the_current_one(transactional_db, tmp_path):
    environment = this_database(tmp_path) | {"DRAFTLINE_VLLM": str(stand_in_vllm.install(tmp_path))}
    target = configs.write(tmp_path / "target", configs.qwen())
    (preset := tmp_path / "m.toml").write_text(f'model = "{target}"\ncontext_length = 4096')
    with serving(environment, "--preset", preset, command="up", stdout=subprocess.DEVNULL) as up:
        pool = lookups.find_pool("local-m")
        good = versions.add_version(pool, drafters.write(tmp_path / "good"), None, judgement=drafters.judged())
        progress.wait(roll_out(pool, good, None), timeout_seconds=120)
        failing = drafters.write(tmp_path / "bad", script={"error": "Out of memory"})
        bad = versions.add_version(pool, failing, None, judgement=drafters.judged(1))
        with pytest.raises(DraftlineError, match=r"local-m:v2 halted.*RuntimeError: Out of memory"):
            progress.wait(roll_out(pool, bad, None), timeout_seconds=120)
        wait_until(pool.workers.filter(state="ready", drafter="local-m:v1").exists, "its return", seconds=120)
        up.terminate()
        assert up.wait() == 0
    with serving(environment, "--preset", preset, command="up", stdout=subprocess.PIPE) as up:
        assert any("m, with the drafter local-m:v1" in line for line in up.stdout)
        assert pool.workers.get().drafter == "local-m:v1"


def this_database(folder):
    """The environment of a child that shares it."""
    environment = {**os.environ, "DRAFTLINE_DATA_DIR": str(folder)}
    if url := environment.get("DATABASE_URL"):
        environment["DATABASE_URL"] = urlsplit(url)._replace(path=f"/{connection.settings_dict['NAME']}").geturl()
    else:
        (folder / data_dir.SQLITE_FILE).symlink_to(connection.settings_dict["NAME"])
    return environment
