"""Starts a Responses request: it loads the stored turns that the request refers to, and stores the new one."""

import logging
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from draftline.core import request_ids
from draftline.core.errors import DraftlineError, unsupported
from draftline.core.request_ids import ResponseId
from draftline.gateway import large_work
from draftline.gateway.generation.operation import GenerationOperation
from draftline.gateway.generation.starting import Images, after_images
from draftline.gateway.operation import Call, Operation, Preparation, Started
from draftline.protocol.formats.responses import reading
from draftline.protocol.formats.responses.reading import ResponsesRequest
from draftline.protocol.formats.responses.writing import ResponseWriter
from draftline.protocol.types import Json, Request
from draftline.stored_responses import history, stores, turns
from draftline.stored_responses.history import History
from draftline.stored_responses.turns import Turn
from draftline.usage.models import Receipt

logger = logging.getLogger(__name__)


def start_response(call: Call, asked: ResponsesRequest, writer: None) -> Started:
    references = (f"input[{index}]" for index, item in enumerate(asked.items) if history.is_reference(item))
    refers_in = history.PREVIOUS if asked.given.previous_response_id else next(references, "")
    will_store = _will_store(call, asked.given.store, refers_in)
    if refers_in or (will_store and history.last_stored_among(asked.items)):
        return Preparation(partial(_with_history, call, asked, will_store), kept=asked)
    return _start(call, asked, History((), asked.items), will_store)


def _will_store(call: Call, store: bool | None, refers_in: str) -> bool:
    """Whether to store the turn. It refuses only a request that shows that it relies on the store.

    `store` is on by default, and most who leave it so never come back for a response. They must go on being answered.
    """
    if not call.caller.stores_responses:
        if refers_in:
            raise unsupported(refers_in, f"`{refers_in}` cannot be looked up. {stores.why_off(call.sink.site)}")
        return False
    if call.caller.is_batch and not store:  # or one batch would fill the store that live conversations need
        return False
    is_full = call.caller.stored_bytes >= stores.quota_bytes()
    if is_full and (store or (refers_in and store is None)):
        raise DraftlineError(stores.why_full(call.sink.site), code="storage_full", param="store")
    return store is not False and not is_full


async def _with_history(call: Call, asked: ResponsesRequest, will_store: bool) -> Started:
    services, organisation_id = call.services, call.caller.organisation_id
    load = partial(history.load, organisation_id, asked.given.previous_response_id, asked.items, will_store)
    async with services.stored_turns.slot(organisation_id):
        found = await services.queries.run(load)
    call.sink.keep_more(found.size)
    # Items are many small values, which take longer than their bytes suggest.
    weight = found.size + large_work.WEIGHT_OF_AN_ITEM * len(found.earlier)
    return await call.go_on_with(weight, partial(_start, call, asked, found, will_store))


def _start(call: Call, asked: ResponsesRequest, found: History, will_store: bool) -> Started:
    its_id = ResponseId(call.sink.request_id, request_ids.new_secret() if will_store else "")
    request, writer = reading.build(asked.given, found.earlier, found.own, its_id)
    request = replace(request, has_stored_turns=found.size > 0)

    def make(request: Request, images: Images) -> Operation:
        if not will_store:
            return GenerationOperation(call, request, writer)
        follows = bool(asked.given.previous_response_id)
        items = _with_checked_images(asked.items, images)[found.already_stored :]
        turn = Turn(items, follows_output=follows, sent=None if follows else history.as_sent(asked.items))
        return StoredGeneration(call, request, writer, its_id, found.goes_on_from, turn)

    return after_images(call, request, make)


def _with_checked_images(items: Sequence[Json], images: Images) -> list[Json]:
    """The items with each image as the model saw it, since its URL may not last as long as its conversation."""
    urls, copied = {link.param: image.url for link, image in images.items()}, list(items)
    for index, item in enumerate(items if urls else ()):
        for field in ("content", "output"):
            if isinstance(parts := item.get(field), list):
                places = (f"input[{index}].{field}[{at}]" for at in range(len(parts)))
                checked = [
                    {"type": "input_image", "image_url": urls[place], "detail": "auto"} if place in urls else part
                    for place, part in zip(places, parts, strict=True)
                ]
                copied[index] = {**copied[index], field: checked}
    return copied


class StoredGeneration(GenerationOperation):
    """A generation whose turn is stored before its last event is sent, so that a follow-up always finds it."""

    def __init__(
        self,
        call: Call,
        request: Request,
        writer: ResponseWriter,
        its_id: ResponseId,
        earlier: ResponseId | None,
        turn: Turn,
    ) -> None:
        super().__init__(call, request, writer)
        self._finished = writer.finished
        self._seal = partial(turns.seal, call.caller.organisation_id, its_id, earlier, turn)
        self.kept = self.kept, turn

    async def before_answering(self, receipt: Receipt) -> None:
        await super().before_answering(receipt)
        if receipt.outcome != Receipt.Outcome.COMPLETED:
            return
        services, organisation_id = self.call.services, self.call.caller.organisation_id
        work = partial(services.large_work.write, organisation_id)
        response = await work(self.answer_weight, partial(self._finished, self._answer.events, self._ends, receipt))
        try:
            seal = partial(self._seal, {**response, "store": True}, receipt.settled_at)
            row = await work(self.call.weight + self.answer_weight, seal)
            async with services.stored_turns.slot(organisation_id):
                response["store"] = await services.queries.run(partial(stores.add, row), writes=True)
        except Exception as error:  # it has been paid for, so it must be answered
            logger.warning("The response could not be stored (%s).", type(error).__name__)
