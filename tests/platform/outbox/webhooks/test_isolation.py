"""The sender under trouble: receivers that hang, a crash, a second process and a stop."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from celery import signals
from django.db import connection

from draftline.outbox.models import JobLease, Notice, WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import endpoints, events, outcomes, posting, sending
from draftline.server import jobs
from tests.support import receivers
from tests.support.people import person
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def start_job(receiver, monkeypatch):
    """Runs the job as a `jobs` process of its own would. Nothing times out, so what hangs does so until the end."""
    monkeypatch.setattr(posting, "TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(sending, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(sending, "stopping", threading.Event())

    def run(task):
        with closing(connection):
            task()

    with ThreadPoolExecutor() as threads:
        yield lambda: threads.submit(run, jobs.build().tasks[jobs.name_of(sending.send_due)].run)
        sending.stopping.set()
        receiver.released.set()


def publish(member, count=1, prefix=""):
    events.publish_all(
        [events.Event(member.organisation.pk, "batch.completed", {}, f"{prefix}{n}") for n in range(count)]
    )


def test_dead_endpoints_with_thousands_of_deliveries_delay_nobody_elses(owner, stranger, receiver, names, start_job):
    lookups = []

    def slow_name():
        lookups.append(receiver.released.is_set())
        receiver.released.wait()
        return receivers.PUBLIC

    names["slow.hooks.test"] = slow_name
    receiver.answers = {"/stalls": receivers.stalls, "/dribbles": receivers.dribbles}
    for url in [f"{receiver.url}/stalls", f"{receiver.url}/dribbles", receiver.named("slow")] * 3:
        endpoints.create(owner.member, url)
    publish(owner, 300)
    for number in range(4):  # more slow lookups than the guard has threads for by default
        other = person(f"slow{number}@example.com")
        for _ in range(endpoints.MAX_ENDPOINTS):
            endpoints.create(other.member, receiver.named("slow"))
        publish(other)
    job = start_job()
    wait_until(lambda: (len(receiver.posts), len(lookups)) == (6, 43), "every dead endpoint to hang")

    names["quick.hooks.test"] = receivers.PUBLIC
    for member, path in ((stranger, "/theirs"), (owner, "/own")):
        endpoints.create(member.member, receiver.named("quick") + path)
        publish(member, 5, "later")
    wait_until(lambda: WebhookDelivery.objects.filter(status="delivered").count() == 10, "the quick endpoints' events")
    assert WebhookDelivery.objects.filter(status="waiting", attempts=[]).count() == 9 * 305 + 40
    assert (len(receiver.posts), len(lookups), job.done()) == (16, 43, False)


def test_endpoints_that_are_known_to_be_slow_leave_half_of_the_room(owner, stranger, receiver, start_job, monkeypatch):
    monkeypatch.setattr(sending, "MOST_AT_ONCE", 4)
    monkeypatch.setattr(outcomes, "SLOW_MS", 0)
    for _ in range(6):
        endpoints.create(owner.member, f"{receiver.url}/slow")
    publish(owner)
    start_job().result()
    receiver.posts.clear()
    receiver.answers["/slow"] = receivers.stalls
    publish(owner, prefix="later")
    start_job()
    wait_until(lambda: len(receiver.posts) == 2)
    endpoints.create(stranger.member, f"{receiver.url}/quick")
    publish(stranger)
    wait_until(lambda: receiver.at("/quick"))
    assert len(receiver.at("/slow")) == 2


def test_adding_endpoints_anew_gains_an_organisation_no_room(owner, stranger, receiver, start_job, monkeypatch):
    monkeypatch.setattr(sending, "MAX_ENDPOINTS", 1)
    receiver.answers["/"] = receivers.stalls
    first, _ = endpoints.create(owner.member, f"{receiver.url}/")
    publish(owner)
    job = start_job()
    wait_until(lambda: receiver.posts)
    endpoints.delete(first, owner.member)
    for member, path in ((owner, "/anew"), (stranger, "/theirs")):
        endpoints.create(member.member, receiver.url + path)
        publish(member)
    wait_until(WebhookDelivery.objects.filter(status="delivered").exists)
    assert [post.path for post in receiver.posts] == ["/", "/theirs"]
    receiver.released.set()
    job.result()
    assert len(receiver.at("/anew")) == 1


def test_a_second_process_sends_nothing_that_the_first_is_sending(owner, receiver, start_job):
    receiver.answers["/"] = receivers.stalls
    endpoints.create(owner.member, f"{receiver.url}/")
    publish(owner, 3)
    first = start_job()
    wait_until(lambda: receiver.posts)
    start_job().result(timeout=30)
    receiver.released.set()
    first.result()
    assert len(receiver.posts) == len({post.headers["webhook-id"] for post in receiver.posts}) == 3


def test_a_delivery_whose_sender_died_is_sent_again_with_its_id(owner, receiver, start_job, monkeypatch):
    endpoints.create(owner.member, f"{receiver.url}/")
    publish(owner)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(outcomes, "record", lambda attempts: 1 / 0)  # it was received, and nothing was written
        start_job().result()
    start_job().result()
    delivery = WebhookDelivery.objects.get()
    assert ([post.headers["webhook-id"] for post in receiver.posts], delivery.status) == (
        [delivery.event_id] * 2,
        "delivered",
    )


def test_a_process_that_is_stopping_ends_its_attempts_and_starts_no_more(owner, receiver, start_job):
    receiver.answers["/"] = receivers.stalls
    endpoints.create(owner.member, f"{receiver.url}/")
    publish(owner, 2)
    job = start_job()
    wait_until(lambda: receiver.posts)
    signals.worker_shutting_down.send(sender="jobs")
    receiver.released.set()
    job.result()
    assert sorted(WebhookDelivery.objects.values_list("status", flat=True)) == ["delivered", "waiting"]
    assert not JobLease.objects.exists()


def test_a_late_410_from_an_earlier_url_switches_nothing_off(owner, receiver, start_job):
    receiver.answers["/old"] = lambda handler: receiver.released.wait() and handler.answer(410, {})
    endpoint, _ = endpoints.create(owner.member, f"{receiver.url}/old")
    publish(owner)
    job = start_job()
    wait_until(lambda: receiver.posts)
    endpoints.change(endpoint, owner.member, url=f"{receiver.url}/new")
    receiver.released.set()
    job.result()
    assert WebhookEndpoint.objects.get().enabled and not Notice.objects.exists()
