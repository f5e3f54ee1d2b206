"""One tuning job, top to bottom: copy the prompts out, train, judge on those held out, record the version."""

import hashlib
import shutil
import threading
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import Min, QuerySet

from draftline.core.errors import DraftlineError
from draftline.fleet.drafters import versions
from draftline.fleet.drafters.models import Judgement
from draftline.tuning import deletion, jobs, traffic, trainer
from draftline.tuning.models import Exchange, Tuning

MAX_PROMPTS = 20_000  # the newest
_MAX_PROMPT_BYTES = 200 << 20  # in all: the trainer holds them in memory
_ANSWERS_GB = 12
HELD_OUT_PROMPTS = 48
_HELD_OUT_EVERY = 4
_TIME_TO_JUDGE = timedelta(hours=1)
_ONE_AT_A_TIME = threading.Lock()  # in a process: a job takes all of its cores
_TRAINING, _HELD_OUT, _READY = "training.jsonl", "held-out.jsonl", "ready"


def run_next() -> None:
    deletion.remove_stale_folders()  # even in the middle of another job: no other process may see this folder
    if _ONE_AT_A_TIME.acquire(blocking=False):
        try:
            if tuning := jobs.claim():
                run(tuning)
        finally:
            _ONE_AT_A_TIME.release()


def run(tuning: Tuning) -> None:
    """Run a job, and remove its folder afterwards.

    If the process is killed, the next attempt resumes from the folder.
    """
    folder = deletion.folder_of(tuning.pk)
    with suppress(jobs.Stopped):
        try:
            _tune(tuning, folder)
        except DraftlineError as error:
            jobs.end(tuning, Tuning.State.FAILED, error.message)
        except OSError as error:
            jobs.end(tuning, Tuning.State.FAILED, f"Cannot use {folder}: {error.strerror}. Make room, and tune again.")
        finally:
            deletion.remove_stale_folders()


def _tune(tuning: Tuning, folder: Path) -> None:
    report = partial(jobs.report, tuning)
    if not (folder / _READY).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        _copy_prompts(tuning, _choose_exchanges(tuning), folder)
        if tuning.against and not tuning.against.hub_id:
            versions.write_files(tuning.against, folder / "current")
        (folder / _READY).touch()
    current = (tuning.against.hub_id or folder / "current") if tuning.against else tuning.own_drafter
    current = "" if current == "none" else current
    shared, new = {"model": tuning.target, "max-tokens": tuning.max_tokens}, folder / "new"
    training = {"prompts": _TRAINING, "out": new, "from": current, "minutes": tuning.minutes, "disk-gb": _ANSWERS_GB}
    trainer.run("train", shared | training, folder, report)
    judging = {"prompts": _HELD_OUT, "drafter": new, "against": current}
    judgement = _judgement(trainer.run("eval", shared | judging, folder, report), tuning)
    report(doing="Storing the drafter", share=0, note="")
    # One transaction, so that text which is withdrawn at the last moment leaves no drafter behind.
    with transaction.atomic():
        version = versions.add_version(tuning.pool, new, str(tuning), judgement=judgement, private_to=tuning.private_to)
        speed = judgement.objection or f"its speed-up is {judgement.summary}"
        jobs.end(tuning, Tuning.State.DONE, f"{version} is {version.status}: {speed}.", version=version, share=1)


@transaction.atomic
def _choose_exchanges(tuning: Tuning) -> QuerySet[Exchange]:
    """Choose the text to train on.

    Its sources are recorded under their consents' locks, so a withdrawal finds this job.
    """
    pool = tuning.pool
    consents = list(traffic.consents_for(pool).select_for_update())
    lasting = timedelta(minutes=tuning.minutes) + _TIME_TO_JUDGE
    chosen = traffic.for_pool(pool, consents, lasting)
    oldest = dict(chosen.values_list("organisation").annotate(Min("created_at")))
    sources = [consent for consent in consents if consent.pk in oldest]
    tuning.sources.set(consent.pk for consent in sources)
    expiry = min((oldest[consent.pk] + timedelta(days=consent.days or 0) for consent in sources), default=None)
    # Even if its organisation shares today: it may stop, and a version never changes.
    tuning.against, tuning.private_to = versions.current(pool), pool.dedicated_to
    jobs.report(
        tuning, doing="Copying prompts", against=tuning.against, private_to=tuning.private_to, text_expires_at=expiry
    )
    return traffic.for_pool(pool, sources, lasting)


def _copy_prompts(tuning: Tuning, chosen: QuerySet[Exchange], folder: Path) -> None:
    """Write the training and held-out files. A repeated prompt counts once, so none is in both."""
    seen: set[bytes] = set()
    with (folder / _TRAINING).open("wb") as training, (folder / _HELD_OUT).open("wb") as held_out:
        for count, exchange in enumerate(islice(traffic.newest_first(chosen), deletion.MAX_EXCHANGES)):
            if count % 1000 == 0:
                jobs.report(tuning)
            asked, _ = traffic.parts_of(exchange)
            asked.pop("relaxed", None)  # the trainer answers it afresh, and exactly
            if (digest := hashlib.sha256(msgspec.json.encode(asked)).digest()) not in seen:
                is_held_out = len(seen) % _HELD_OUT_EVERY == 0 and len(seen) < _HELD_OUT_EVERY * HELD_OUT_PROMPTS
                (held_out if is_held_out else training).write(bytes(exchange.request) + b"\n")
                seen.add(digest)
            if len(seen) == MAX_PROMPTS or training.tell() > _MAX_PROMPT_BYTES:
                break
    jobs.require_enough(tuning.pool, len(seen))


def _judgement(evaluation: dict[str, Any], tuning: Tuning) -> Judgement:
    [file] = evaluation["files"]
    new = file["drafters"][0]
    gain = file["first_over_second"] or new["speedup"]
    return Judgement(
        speedup=gain["value"],
        low=gain["low"],
        high=gain["high"],
        acceptance_length=new["acceptance_length"]["value"],
        prompts=file["prompts"],
        identical_outputs=new["identical_outputs"],
        against=tuning.against.number if tuning.against else None,
        reproducible=evaluation["reproducible"],
    )
