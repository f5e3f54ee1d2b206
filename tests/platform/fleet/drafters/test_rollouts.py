"""The control plane's side, with the test playing each worker's supervisor."""

from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups
from draftline.fleet.drafters import progress, swaps, versions
from draftline.fleet.drafters.rollouts import roll_back, roll_out
from draftline.fleet.models import Worker
from draftline.fleet.pools import pools
from draftline.fleet.probe import ModelListing
from draftline.fleet.workers import adding
from draftline.fleet.workers.inspection import Inspection
from tests.platform.fleet.test_joining import Joiner
from tests.support.metered_worker import MeteredWorker

pytestmark = pytest.mark.postgres


class Member(Joiner):
    version = None

    def report(self, state="serving", **drafter):
        return self.beat(state, drafter={"version": self.version, **drafter}).json()["data"]

    def ask_for_turn(self):
        self.order = swaps.assignment_json(swaps.assignment_for(Worker.objects.get(url=self.url)))
        return self.report(prepared=self.order["rollout"])["state"] == "restarting"

    def restart(self):
        self.version = self.order["version"] and self.order["version"]["id"]
        assert self.report("loading")["state"] == "restarting"
        assert self.report()["state"] == "ready"

    def change(self):
        assert self.ask_for_turn()
        self.restart()

    def fail(self):
        assert self.ask_for_turn()
        self.report(failed={"rollout": self.order["rollout"], "cause": "Out of memory."})

    def download(self, version):
        headers = {"authorization": f"Bearer {self.secret}"}
        return self.client.get(f"/api/v1/fleet/drafters/{version.pk}/config.json/0", headers=headers)


@pytest.fixture
def join(client, pool):
    with ExitStack() as stack:

        def join(pool="main"):
            engine = stack.enter_context(closing(MeteredWorker()))
            member = Member(client, engine.url, pool, traits={"drafter": "own"})
            member.engine, member.first_answer = engine, member.join().json()["data"]
            assert member.report()["state"] == "ready"
            return member

        yield join


def steps(pool):
    return sorted(each.step for each in progress.of(pool).workers)


def published(owner):
    return owner.program.get("/v1/models/tiny").json()["drafter"]


def test_workers_change_one_at_a_time_and_the_catalogue_follows(pool, add, join, owner):
    first, second = join(), join()
    roll_out(pool, version := add(), None)
    assert first.ask_for_turn() and not second.ask_for_turn()
    assert [worker.url for worker in lookups.live_workers()] == [second.url]
    first.restart()
    assert published(owner) == "main:v1, own"
    second.change()
    assert (progress.of(pool).rollout.state, published(owner)) == ("done", "main:v1")
    assert join().first_answer["drafter"]["version"]["id"] == version.pk
    actions = AuditEvent.objects.order_by("pk").values_list("action", flat=True)
    assert [each for each in actions if "roll" in each] == ["drafter.rolled_out", "rollout.done"]


def test_a_halt_touches_no_other_worker_and_a_roll_back_returns_those_that_had_changed(pool, add, join):
    roll_out(pool, old := add(), None)
    first, second, third = members = join(), join(), join()
    for member in members:
        member.change()
    roll_out(pool, add(), None)
    first.change()
    second.fail()
    assert versions.current(pool) == old
    assert f"halted. The worker {second.url} could not take it. Out of memory." in progress.of(pool).summary
    assert first.report()["drafter"] is None
    assert third.report(prepared=second.order["rollout"])["state"] == "ready"
    assert steps(pool) == ["current", "current", "held"]
    assert roll_back(pool, None).version == old
    first.change()
    assert steps(pool) == ["current"] * 3


@pytest.mark.parametrize(("fate", "state"), [("silent", "halted"), ("stopped", "rolling")])
def test_a_worker_that_dies_at_its_turn_halts_it_and_one_that_is_stopped_does_not(pool, add, join, fate, state):
    first, second = join(), join()
    roll_out(pool, add(), None)
    assert first.ask_for_turn()
    if fate == "silent":
        Worker.objects.filter(url=first.url).update(last_seen_at=timezone.now() - timedelta(minutes=2))
    else:
        first.report("left")
    assert second.report(prepared=first.order["rollout"])["state"] == ("ready" if fate == "silent" else "restarting")
    assert progress.of(pool).rollout.state == state


def test_a_worker_that_goes_back_is_not_held_to_a_context_published_since(pool, add, join):
    member = join()
    member.engine.script.context = 50
    roll_out(pool, add(), None)
    member.fail()
    assert steps(pool) == ["current"]


def test_a_roll_back_cancels_a_roll_out_but_nothing_else_overtakes_one(pool, add, join):
    member, version, other = join(), add(), add()
    rollout = roll_out(pool, version, None)
    assert member.ask_for_turn()
    with pytest.raises(DraftlineError, match="main:v1 is still under way"):
        roll_out(pool, other, None)
    assert roll_back(pool, None).version is None
    with pytest.raises(DraftlineError, match="roll-back to the workers' own drafter is still under way"):
        roll_back(pool, None)
    with pytest.raises(DraftlineError, match="was cancelled"):
        progress.wait(rollout, timeout_seconds=1)
    assert member.report()["state"] == "ready"
    assert progress.of(pool).rollout.state == "done"


def test_roll_backs_go_down_through_what_served_to_the_workers_own(pool, add):
    roll_out(pool, first := add(), None)
    roll_out(pool, add(), None)
    roll_back(pool, None)
    roll_out(pool, add(), None)
    assert [roll_back(pool, None).version for _ in range(2)] == [first, None]
    with pytest.raises(DraftlineError, match="nothing to roll back to"):
        roll_back(pool, None)


def test_only_a_version_that_beat_the_current_one_rolls_out_without_a_flag(pool, add, folder):
    first, stale, slow = add(), add(), add(low=0.9)
    unjudged = versions.add_version(pool, folder, None, judgement=None)
    roll_out(pool, first, None)
    for version, cause in (
        (first, "already the drafter"),
        (stale, "judged against the workers' own drafter, but the pool now has main:v1. Tune again"),
        (slow, "was rejected"),
        (versions.add_from_hub(pools.named("other"), "acme/drafter", None), "another pool's"),
    ):
        with pytest.raises(DraftlineError, match=cause):
            roll_out(pool, version, None, unjudged=True)
    with pytest.raises(DraftlineError, match="--unjudged"):
        roll_out(pool, unjudged, None)
    assert roll_out(pool, unjudged, None, unjudged=True).state == "done"


def test_a_private_version_serves_only_its_organisation(pool, add, join, owner, stranger):
    member, private = join(), add(private_to=owner.organisation)
    with pytest.raises(DraftlineError, match="--dedicate-to"):
        roll_out(pool, private, None)
    assert member.download(private).status_code == 404
    pools.change(pool, None, dedicated_to=owner.organisation)
    roll_out(pool, private, None)
    member.change()
    assert [each.download(private).status_code for each in (member, join("other"))] == [200, 404]
    pools.change(pool, None, weight=5)
    roll_out(pool, add(), None)
    for organisation in (None, stranger.organisation):  # a worker still has it
        with pytest.raises(DraftlineError, match="can serve no one else"):
            pools.change(pool, None, dedicated_to=organisation)
    member.change()
    progress.of(pool)
    pools.change(pool, None, dedicated_to=None)
    assert roll_back(pool, None).version is None

    Worker.objects.filter(url=member.url).delete()  # as if it had been cut off all this time
    member.version = private.pk
    member.join()
    assert "may no longer serve" in member.report()["problem"]
    member.change()


def test_a_worker_added_by_address_is_said_to_keep_its_own(pool, add, owner):
    adding.register(
        "http://gpu-1.test:8001", "main", None, inspected=Inspection(ModelListing(tiny={"drafter": "theirs"}))
    )
    roll_out(pool, add(), None)
    assert "cannot restart" in progress.of(pool).summary
    assert (steps(pool), published(owner)) == (["manual"], "theirs")


def test_a_worker_that_has_just_joined_is_loading_and_not_said_to_keep_its_own(client, pool):
    with closing(MeteredWorker()) as engine:
        joiner = Joiner(client, engine.url)
        joiner.join()
        assert steps(pool) == ["loading"]
        assert joiner.beat().json()["data"]["state"] == "ready"  # with no word of drafters
    assert steps(pool) == ["manual"]
