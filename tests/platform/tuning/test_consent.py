import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F

from draftline.accounts.models import AuditEvent, Membership
from draftline.catalogue import offers
from draftline.core.errors import DraftlineError
from draftline.fleet.drafters import privacy
from draftline.fleet.drafters.models import DrafterVersion, Judgement
from draftline.fleet.pools import pools
from draftline.tuning import consent, deletion, exports, jobs, traffic, tuner
from draftline.tuning.models import Consent, Exchange, Tuning
from tests.support.traffic import keep, places_with

pytestmark = pytest.mark.postgres

JSON = "application/json"


def choose(person, **choice):
    return person.browser.put("/api/v1/traffic", choice, JSON)


def let_days_pass(days):
    Exchange.objects.update(created_at=F("created_at") - timedelta(days))
    Consent.objects.update(kept_from=F("kept_from") - timedelta(days))


def texts_of(kept):
    return sorted(traffic.parts_of(each)[0]["messages"][0]["content"] for each in kept)


@pytest.fixture
def pool(db):
    model, _ = offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=512)
    pools.change(pool := model.pools.get(), None, served_model="tiny")
    return pool


def test_it_is_off_until_an_owner_switches_it_on(owner):
    keep(owner, "before")
    assert owner.browser.get("/api/v1/traffic").json()["data"] == {"days": None, "shares": False, "requests": 0}
    assert owner.program.put("/api/v1/traffic", {"days": 7}, JSON).status_code == 403
    choose(owner, days=7)
    keep(owner, "after")
    assert owner.browser.get("/api/v1/traffic").json()["data"] == {"days": 7, "shares": False, "requests": 1}
    assert AuditEvent.objects.get(action="traffic.consent_set").actor == owner.user.email


def test_another_member_can_neither_choose_nor_read_nor_delete(owner):
    Membership.objects.update(role="developer")
    answers = (
        choose(owner, days=7),
        *(call("/api/v1/traffic/requests") for call in (owner.browser.get, owner.browser.delete)),
    )
    assert [each.status_code for each in answers] == [403] * 3
    assert owner.browser.post("/privacy/", {"days": 7}).status_code == 403


@pytest.mark.parametrize(
    "choice", [{}, {"days": 0}, {"days": 91}, {"days": None, "shares": True}, {"days": 7, "share": 1}]
)
def test_a_bad_choice_is_refused(owner, choice):
    assert choose(owner, **choice).status_code == 400
    assert consent.of(owner.organisation).days is None


def test_deleting_takes_only_ones_own_text_and_keeping_goes_on(owner, stranger):
    for person in (owner, stranger):
        choose(person, days=7)
        keep(person, person.user.email)
    assert owner.browser.delete("/api/v1/traffic/requests").status_code == 204
    keep(owner, "later")
    assert texts_of(Exchange.objects.all()) == ["later", stranger.user.email]


def test_text_expires_without_the_sweep_and_more_days_do_not_bring_it_back(owner):
    choose(owner, days=2)
    keep(owner, "old")
    let_days_pass(3)
    keep(owner, "new")
    assert texts_of(traffic.kept([consent.of(owner.organisation)])) == ["new"]
    choose(owner, days=30)
    assert texts_of(Exchange.objects.all()) == ["new"]
    let_days_pass(31)
    deletion.sweep()
    assert not Exchange.objects.exists()


def test_a_deletion_that_is_cut_short_still_holds_and_the_sweep_ends_it(owner, monkeypatch):
    choose(owner, days=7)
    keep(owner, "secret")
    with monkeypatch.context() as patch:
        patch.setattr(deletion, "erase", lambda _: None)
        choose(owner, days=None)
        assert choose(owner, days=7).json()["data"]["requests"] == 0
    deletion.sweep()
    assert not Exchange.objects.exists()


@pytest.mark.parametrize(("limit", "value"), [("MAX_EXCHANGES", 2), ("MAX_KEPT_BYTES", 200)])
def test_only_the_newest_are_kept_past_a_limit(owner, monkeypatch, limit, value):
    monkeypatch.setattr(deletion, limit, value)
    choose(owner, days=7)
    keep(owner, "a", "b", "c")
    deletion.sweep()
    assert texts_of(Exchange.objects.all()) == ["b", "c"]


def test_text_trains_only_its_own_dedicated_pool_unless_it_is_shared(owner, stranger, pool):
    def usable():
        return texts_of(traffic.for_pool(pool, traffic.consents_for(pool)))

    choose(owner, days=7)
    choose(stranger, days=7, shares=True)
    keep(owner, "private")
    keep(stranger, "shared")
    keep(stranger, "for another model", model="big")
    assert usable() == ["shared"]
    assert len(list(exports.for_pool(pool, None))) == 1
    assert AuditEvent.objects.get(action="traffic.exported").organisation == stranger.organisation
    pools.change(pool, None, dedicated_to=owner.organisation)
    assert usable() == ["private"]


@pytest.fixture
def busy_pool(owner, pool):
    choose(owner, days=7, shares=True)
    keep(owner, *map(str, range(jobs.MIN_PROMPTS)))
    return pool


def test_staff_start_follow_and_cancel_a_job(staff, owner, busy_pool):
    def start(person, **fields):
        return person.browser.post("/api/v1/tunings", {"pool": "main", **fields}, JSON)

    assert [start(owner).status_code, start(staff, minutes=0).status_code] == [403, 400]
    job = start(staff, minutes=5).json()["data"]
    assert (job["state"], job["target"], job["version"], start(staff).status_code) == ("queued", "tiny", None, 409)
    assert staff.browser.get("/api/v1/tunings?pool=main").json()["data"] == [job]
    assert [staff.browser.post(f"/api/v1/tunings/{job['id']}/cancel").status_code for _ in range(2)] == [200, 409]
    assert staff.browser.get(f"/api/v1/tunings/{job['id']}").json()["data"]["state"] == "cancelled"
    assert jobs.claim() is None


def test_a_pool_with_too_little_traffic_is_refused_with_the_remedy(owner, pool):
    choose(owner, days=7)
    keep(owner, *map(str, range(jobs.MIN_PROMPTS)))
    with pytest.raises(
        DraftlineError, match=r"may use 0\. It serves everyone, so owners must opt in and agree to share"
    ):
        jobs.start(pool, None)


def test_a_job_whose_process_dies_is_taken_over_but_not_for_ever(busy_pool):
    def claim_after_a_silence():
        Tuning.objects.update(seen_at=F("seen_at") - 2 * jobs.SILENT_AFTER)
        return jobs.claim()

    jobs.start(busy_pool, None)
    first = jobs.claim()
    assert jobs.claim() is None
    second = claim_after_a_silence()
    with pytest.raises(jobs.Stopped):
        jobs.report(first)
    jobs.report(second)
    assert claim_after_a_silence() and claim_after_a_silence() is None
    assert Tuning.objects.get().state == "failed"


@pytest.mark.parametrize("choice", [{"days": None}, {"days": 7}, {"days": 1, "shares": True}, "expiry"])
def test_withdrawn_text_ends_a_job_and_the_folder_that_a_dead_process_left(owner, busy_pool, choice):
    job = jobs.start(busy_pool, None)
    job.sources.add(owner.organisation)
    deletion.folder_of(job.pk).mkdir(parents=True)
    choose(owner, days=8, shares=True)
    deletion.sweep()
    assert deletion.folder_of(job.pk).exists()
    if choice == "expiry":
        Tuning.objects.update(text_expires_at=F("created_at"))
        deletion.sweep()
    else:
        choose(owner, **choice)
    assert (Tuning.objects.get().state, deletion.folder_of(job.pk).exists()) == ("cancelled", False)


def test_only_those_whose_text_a_job_took_can_end_it_and_it_lasts_as_long_as_the_text(owner, stranger, busy_pool):
    choose(stranger, days=7, shares=True)
    jobs.start(busy_pool, None)
    assert tuner._choose_exchanges(jobs.claim()).count() == jobs.MIN_PROMPTS
    choose(stranger, days=None)
    job = Tuning.objects.get()
    assert (job.state, job.text_expires_at) == ("running", Exchange.objects.earliest("pk").created_at + timedelta(7))


def test_a_shared_drafter_is_not_first_rolled_out_after_a_source_stops_sharing(owner, busy_pool):
    version = DrafterVersion.objects.create(pool=busy_pool, number=1, status="offered")
    Tuning.objects.create(pool=busy_pool, minutes=1, max_tokens=8, state="done", version=version).sources.add(
        owner.organisation
    )
    privacy.check_roll_out(version, busy_pool)
    choose(owner, days=7)  # what is not named stays
    privacy.check_roll_out(version, busy_pool)
    choose(owner, days=7, shares=False)
    with pytest.raises(DraftlineError, match="no longer shares"):
        privacy.check_roll_out(version, busy_pool)


def test_a_drafter_is_not_offered_on_a_handful_of_prompts():
    assert [bool(Judgement(2, 1.9, 2.1, 3, prompts, 1, None).objection) for prompts in (15, 16)] == [True, False]


def test_text_that_a_reader_kept_in_sqlites_files_goes_at_the_next_sweep(transactional_db, owner):
    if connection.vendor != "sqlite":
        pytest.skip("Only SQLite's files can be searched.")
    choose(owner, days=7)
    keep(owner, "stubborn")
    with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM traffic_exchange")
        choose(owner, days=None)
        assert places_with("stubborn")
    deletion.sweep()
    assert places_with("stubborn") == []
