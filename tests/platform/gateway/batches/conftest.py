from dataclasses import dataclass

import openai
import pytest

from draftline.batches import checking, ending, progress
from draftline.fleet.models import Worker
from tests.support import batches
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0.02)
    monkeypatch.setattr("draftline.gateway.lull.GATHER_SECONDS", 0.02)
    for name in ("runner.POLL_SECONDS", "window.BLOCKED_SECONDS", "window.MOST_BACKOFF_SECONDS"):
        monkeypatch.setattr(f"draftline.batches.{name}", 0.03)
    for name in ("sink.LATER_SECONDS", "sink.MOST_RETRY_SECONDS"):
        monkeypatch.setattr(f"draftline.batches.{name}", 0)


@dataclass
class Customer:
    """Uses the SDK, and runs the jobs whenever it looks."""

    sdk: openai.OpenAI

    def start(self, content, endpoint=batches.CHAT, **options):
        batch = batches.submit(self.sdk, content, endpoint, **options)
        checking.check_all()
        return self.sdk.batches.retrieve(batch.id)

    def until(self, batch, condition):
        def look():
            progress.update_all()
            ending.end_all()
            return (now := self.sdk.batches.retrieve(batch.id)) and condition(now) and now

        return wait_until(look, "the batch")

    def ended(self, batch):
        return self.until(batch, lambda now: now.status in batches.ENDINGS)

    def run(self, content, endpoint=batches.CHAT, **options):
        return self.ended(self.start(content, endpoint, **options))

    def answers(self, batch):
        return batches.results(self.sdk, batch.output_file_id)

    def errors(self, batch):
        return batches.results(self.sdk, batch.error_file_id)


@pytest.fixture
def customer_for():
    return lambda api: Customer(api.sdk())


@pytest.fixture
def customer(api):
    return Customer(api.sdk())


@pytest.fixture
def slots(worker):
    """Gives the worker this many slots, and has each of its answers stop half way until `resume` is set."""

    def limit(count):
        worker.script.pause_after = 1
        Worker.objects.update(max_concurrency=count)

    yield limit
    worker.script.resume.set()
