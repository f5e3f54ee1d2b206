"""The pipeline meters any operation for any sink. Here are one of each that the product does not have."""

import asyncio
import json

import pytest

from draftline.accounts.models import Tier
from draftline.core import json_codec
from draftline.core.request_ids import new_request_id
from draftline.gateway import pipeline
from draftline.gateway.generation.operation import GenerationOperation
from draftline.gateway.metering.prompt_size import plain_size
from draftline.gateway.operation import Operation
from draftline.gateway.services import start_services
from draftline.gateway.sink import Sink
from draftline.protocol.formats.routes import GENERATING, Format
from draftline.protocol.types import BaseRequest
from draftline.protocol.worker.errors import WorkerFailed
from draftline.usage import audit
from draftline.usage.models import Receipt, Refusal
from draftline_billing.models import Hold
from draftline_billing.prices import Tokens
from tests.support.calls import HELLO

TEXT = "one two three"  # 13 bytes, and 3 tokens to the scripted worker


class WeighRequest(BaseRequest, frozen=True, kw_only=True):
    text: str


WEIGH = Format("/v1/weigh", WeighRequest, lambda body, request_id: (json_codec.decode(body, WeighRequest), None))


class Weighing(Operation):
    """A worker counts a text's tokens, and the caller pays for them as input."""

    def __init__(self, call, request, writer):
        sizes = [plain_size(request.text, call.offer.context_length)]
        super().__init__(call, request, "weight", prompts=[{"prompt": request.text}], sizes=sizes)

    async def run(self, upstream, worker):
        tokens = await self.call.services.workers.count_prompt(upstream, self.prompts[0])
        if tokens is None:
            raise WorkerFailed(upstream, "cannot count")
        assert await self.meter.cover(Tokens(tokens))
        self.pending.count(Tokens(tokens))

    def answer(self, receipt):
        return json_codec.encode({"tokens": receipt.prompt_tokens, "cost_nanos": receipt.cost_nanos})


class Line(Sink):
    """A line of a file, whose answer is kept in memory."""

    def __init__(self, person, wire, **body):
        super().__init__(new_request_id(), wire.path, {}, {})
        self.wire, self.status, self.output = wire, None, b""
        self._key_hash, self._body, self._gone = person.key.secret_hash, json.dumps({"model": "tiny", **body}), None

    def key_hash(self):
        return self._key_hash

    async def json_body(self, organisation_id):
        return self._body.encode()

    def gone(self):
        self._gone = self._gone or asyncio.Future()
        return self._gone

    async def respond(self, status, body, headers=None):
        self.status, self.output = status, body

    async def stream(self, data):
        self.is_streaming = True
        self.output += data

    end_stream = stream


def serve(line, start):
    async def run():
        async with start_services() as services:
            await pipeline.serve(services, line.wire, start, line)

    asyncio.run(run())
    return line


@pytest.fixture(autouse=True)
def audited(worker):
    Tier.objects.all().delete()
    yield
    assert audit.check_books().faults == []
    assert not Hold.objects.exists()


def test_a_second_operation_is_held_for_settled_and_on_a_receipt(owner):
    owner.give("1")
    held = []

    class Watched(Weighing):
        async def run(self, upstream, worker):
            held.append((await self.call.services.queries.run(owner.balance)).reserved_nanos)
            await super().run(upstream, worker)

    line = serve(Line(owner, WEIGH, text=TEXT, user="ada"), Watched)
    assert (line.status, json.loads(line.output)) == (200, {"tokens": 3, "cost_nanos": 3000})
    assert held == [17_000]  # a token for each byte and four special ones, and nothing for output
    receipt = Receipt.objects.get(request_id=line.request_id)
    assert (receipt.outcome, receipt.pool, receipt.user) == ("completed", "main", "ada")
    assert (receipt.prompt_tokens, receipt.completion_tokens, receipt.cost_nanos) == (3, 0, 3000)
    assert owner.balance().balance_nanos == 10**9 - 3000


def test_credit_for_exactly_its_input_is_enough(owner):
    owner.give("0.000003")
    assert serve(Line(owner, WEIGH, text=TEXT), Weighing).status == 200
    assert owner.balance().balance_nanos == 0


def test_without_credit_it_is_refused_before_it_runs(owner):
    line = serve(Line(owner, WEIGH, text=TEXT), Weighing)
    assert (line.status, Receipt.objects.count()) == (402, 0)
    assert Refusal.objects.values_list("route", "error_code").get() == ("/v1/weigh", "insufficient_quota")


def test_it_is_free_when_its_worker_fails(owner, worker):
    owner.give("1")
    worker.script.tokenizes = False
    line = serve(Line(owner, WEIGH, text=TEXT), Weighing)
    assert (line.status, json.loads(line.output)["error"]["code"]) == (502, "worker_failed")
    assert (Receipt.objects.get().outcome, owner.balance().balance_nanos) == ("failed", 10**9)


def test_a_sink_that_leaves_owes_the_prompt(owner):
    owner.give("1")

    class Abandoned(Weighing):
        async def run(self, upstream, worker):
            self.call.sink.gone().set_result(None)
            await asyncio.Future()

    line = serve(Line(owner, WEIGH, text=TEXT), Abandoned)
    assert (line.status, *Receipt.objects.values_list("outcome", "cost_nanos").get()) == (None, "hung_up", 3000)


def test_generation_needs_no_http_client(owner, stream):
    owner.give("1")
    line = serve(Line(owner, GENERATING[0], messages=HELLO, stream=stream), GenerationOperation)
    assert b'"cost":0.000034' in line.output
    assert line.output.endswith(b"data: [DONE]\n\n") == stream
    assert Receipt.objects.values_list("streamed", "cost_nanos").get() == (stream, 34_000)
