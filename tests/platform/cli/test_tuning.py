"""Tuning jobs with the real trainer, on a tiny target."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from django.conf import settings
from django.db import connection
from django.db.models import F

from draftline.catalogue import offers
from draftline.fleet.drafters import versions
from draftline.fleet.drafters.models import Rollout
from draftline.fleet.pools import pools
from draftline.tuning import consent, deletion, tuner
from draftline.tuning import jobs as tuning_jobs
from draftline.tuning import trainer as tuning_trainer
from draftline.tuning.models import Exchange, Tuning
from tests.support.commands import run, run_json, running
from tests.support.traffic import keep, places_with
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    from tests.inference import tiny

    return tiny.write_target(tmp_path_factory.mktemp("target"))


@pytest.fixture
def pool(transactional_db, owner):
    model, _ = offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=512)
    pools.change(pool := model.pools.get(), None, served_model="tiny", dedicated_to=owner.organisation)
    consent.choose(owner.organisation, owner.user, days=7)
    keep(owner, *(f"confidential {number}" for number in range(tuning_jobs.MIN_PROMPTS + 3)), "too long " * 100)
    return pool


@pytest.fixture
def this_installation():
    """The environment of a command that works on the test's own database."""
    if connection.vendor == "sqlite":
        return dict(os.environ)
    server = os.environ["DATABASE_URL"].rpartition("/")[0]
    return os.environ | {"DATABASE_URL": f"{server}/{settings.DATABASES['default']['NAME']}"}


def test_a_job_survives_a_kill_and_goes_through_its_own_queue_to_a_judged_version(
    pool, owner, target, this_installation, tmp_path
):
    from tests.inference import tiny

    first = versions.add_version(pool, tiny.write_drafter(tmp_path / "first"), None, judgement=None)
    Rollout.objects.create(pool=pool, version=first, state="done")
    options = ["--target", target, "--minutes", 0.02, "--max-tokens", 8, "--wait"]
    command = "admin", "tune", "--pool", "main", *options
    with ThreadPoolExecutor(1) as thread, ExitStack() as processes:
        jobs = processes.enter_context(running(this_installation, "jobs", "--queue", "tuning"))
        waiting = thread.submit(run_json, this_installation, *command)
        wait_until(lambda: any(settings.DATA_DIR.glob("tunings/*/ready")), "the prompts to be copied", seconds=120)
        jobs.kill()
        jobs.wait()
        Exchange.objects.all().delete()  # so it can go on only from its folder
        keep(owner, "confidential 0")
        Tuning.objects.update(seen_at=F("seen_at") - tuning_jobs.SILENT_AFTER)
        jobs = processes.enter_context(running(this_installation, "jobs", "--queue", "tuning"))
        job = waiting.result()
        assert "torch" not in " ".join(each.path for each in psutil.Process(jobs.pid).memory_maps())
        wait_until(lambda: not deletion.folder_of(job["id"]).exists(), "its folder to go")
    version = versions.find(pool, job["version"])
    assert (job["state"], version.private_to, job["verdict"]) == ("done", owner.organisation, version.status)
    assert (version.judgement.prompts, version.judgement.identical_outputs, version.judgement.against) == (16, 1, 1)
    assert (
        run(this_installation, "admin", "export-traffic", "--pool", "main", "--out", tmp_path / "out.jsonl").returncode
        == 0
    )
    oldest = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    assert [turn["content"] for turn in oldest["conversations"]] == ["confidential 0", "Yes"]


def test_deletion_reaches_a_running_job_and_the_trainers_caches(pool, owner, target):
    def take_the_job():
        tuner.run_next()
        connection.close()

    job = tuning_jobs.start(pool, None, target=str(target), max_tokens=400)
    folder = deletion.folder_of(job.pk)
    with ThreadPoolExecutor(1) as thread:
        taken = thread.submit(take_the_job)
        wait_until(lambda: taken.done() or any(folder.glob("*/answers*.safetensors")), "the first answers", seconds=120)
        assert {"traffic_exchange", "training.jsonl", "held-out.jsonl"} <= set(places_with("confidential"))
        [trainer] = [each for each in psutil.Process().children() if "train" in each.cmdline()]
        consent.choose(owner.organisation, owner.user, days=None)
        taken.result()
    assert not trainer.is_running() and not folder.exists()
    assert places_with("confidential") == []
    assert (Tuning.objects.get().state, versions.listed(pool).count()) == ("cancelled", 0)


def test_a_prompt_that_was_sent_in_both_modes_is_not_both_learnt_and_judged_on(pool, owner, target, monkeypatch):
    keep(owner, *(f"confidential {number}" for number in range(8)), relaxed=True)
    copied = []

    def read_instead(command, options, folder, report):
        for name in ("training.jsonl", "held-out.jsonl"):
            copied.extend(
                json.loads(line)["messages"][0]["content"] for line in (folder / name).read_text().splitlines()
            )
        raise tuning_jobs.Stopped

    monkeypatch.setattr(tuning_trainer, "run", read_instead)
    tuning_jobs.start(pool, None, target=str(target))
    tuner.run_next()
    assert len(copied) == len(set(copied)) == tuning_jobs.MIN_PROMPTS + 4


def test_the_trainers_refusal_is_the_jobs_note(pool, tmp_path):
    job = tuning_jobs.start(pool, None, target=str(tmp_path))
    tuner.run_next()
    job.refresh_from_db()
    assert job.state == "failed" and "config.json is missing" in job.note
    assert not deletion.folder_of(job.pk).exists()
