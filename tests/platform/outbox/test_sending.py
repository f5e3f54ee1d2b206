from contextlib import closing
from datetime import timedelta

import pytest
from allauth.account.models import EmailAddress
from django.db import connections
from django.utils import timezone

from draftline.accounts.models import Membership, User
from draftline.outbox import notices
from draftline.outbox.models import Notice
from tests.support.mail_server import MailServer

pytestmark = pytest.mark.postgres


@pytest.fixture
def server(settings, owner):
    EmailAddress.objects.create(user=owner.user, email=owner.user.email, verified=True, primary=True)
    with closing(MailServer()) as server:
        settings.MAIL_ENABLED = True
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = server.server_address
        settings.EMAIL_TIMEOUT = 30
        yield server


def queue(person, key="news"):
    notices.queue(person.organisation, key=key, subject="The key “Café”\nis used up", body="Half of it: ½")


def add_owner(person, address, verified=True, **fields):
    user = User.objects.create_user(address, **fields)
    Membership.objects.create(user=user, organisation=person.organisation)
    EmailAddress.objects.create(user=user, email=address, verified=verified)


def send_after_the_wait():
    Notice.objects.update(next_attempt_at=timezone.now())
    notices.send_due()


def test_each_owner_with_a_verified_address_gets_one_copy(server, owner, stranger):
    add_owner(owner, "mate@example.com")
    add_owner(owner, "unverified@example.com", verified=False)
    add_owner(owner, "gone@example.com", is_active=False)
    EmailAddress.objects.create(user=owner.user, email="second@example.com", verified=True)
    EmailAddress.objects.create(user=stranger.user, email=stranger.user.email, verified=True)
    for _ in range(2):
        queue(owner)
        send_after_the_wait()
    assert server.recipients == ["mate@example.com", "owner@example.com"]
    assert server.received[0]["subject"] == "[Draftline] The key “Café” is used up"
    assert server.received[0].get_content().strip() == "Half of it: ½"
    assert Notice.objects.get().delivery == "sent"


def test_a_bad_address_blocks_no_other_and_only_a_passing_refusal_is_retried(server, owner):
    for address in ("a-unknown@example.com", "b-busy@example.com", "c\nbroken@example.com"):
        add_owner(owner, address)
    server.refusals = {"a-unknown@example.com": "550 No such user", "b-busy@example.com": "451 Later"}
    queue(owner)
    notices.send_due()
    assert server.recipients == ["owner@example.com"]
    server.refusals = {}
    send_after_the_wait()
    assert server.recipients == ["b-busy@example.com", "owner@example.com"]
    assert Notice.objects.get().delivery == "sent"


def test_while_the_server_is_down_a_notice_waits_ever_longer(server, owner, monkeypatch):
    queue(owner)
    server.is_down, now, waits = True, timezone.now(), []
    monkeypatch.setattr(timezone, "now", lambda: now)
    for _ in range(8):
        send_after_the_wait()
        notices.send_due()
        waits.append((Notice.objects.get().next_attempt_at - now).total_seconds())
    assert (waits, server.connections) == ([30, 60, 120, 240, 480, 960, 1800, 1800], 8)
    server.is_down = False
    send_after_the_wait()
    assert server.recipients == ["owner@example.com"]


def test_switching_mail_on_sends_no_old_notice(server, owner, settings):
    settings.MAIL_ENABLED = False
    queue(owner, "while off")
    notices.send_due()
    queue(owner, "while no job ran")
    Notice.objects.filter(key="while no job ran").update(created_at=timezone.now() - timedelta(days=3))
    settings.MAIL_ENABLED = True
    queue(owner, "new")
    notices.send_due()
    assert [notice.delivery for notice in Notice.objects.order_by("pk")] == ["mail_off", "failed", "sent"]
    assert len(server.received) == 1


def test_a_notice_with_nobody_to_go_to_says_so(server, stranger):
    queue(stranger)
    notices.send_due()
    assert (Notice.objects.get().delivery, server.received) == ("no_address", [])


@pytest.mark.django_db(transaction=True)
def test_a_second_sender_can_write_meanwhile_and_repeats_nothing(server, owner):
    """It runs while the first, which has read both notices, waits for the server to accept one."""
    deliveries = []

    def second_sender():
        server.before_accepting = lambda: None
        with closing(connections["default"]):
            notices.send_due()
            deliveries.extend(Notice.objects.order_by("pk").values_list("delivery", flat=True))

    server.before_accepting = second_sender
    queue(owner, "first")
    queue(owner, "second")
    notices.send_due()
    assert (deliveries, len(server.received)) == (["waiting", "sent"], 2)
