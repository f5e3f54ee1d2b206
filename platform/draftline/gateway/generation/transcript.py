"""A request and its answer, gathered for an organisation that has chosen to have them kept."""

import logging
from collections.abc import Sequence
from functools import partial

from draftline.core import json_codec
from draftline.gateway.database import Queries
from draftline.protocol.types import Json, Request, StreamEvent, call_json
from draftline.protocol.worker import bodies
from draftline.tuning import traffic
from draftline.usage.pending_receipt import PendingReceipt

# What shapes a prompt's tokens or its greedy answer.
_FIELDS = (
    *("messages", "continue_final_message", "chat_template_kwargs"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format"),
)

logger = logging.getLogger(__name__)


class Transcript:
    """Collects a request and the first choice of its answer, to be stored."""

    def __init__(self, request: Request, prompts: list[Json]) -> None:
        self._request, self._prompts = request, prompts
        self._events: list[StreamEvent] = []
        self._bytes = 0

    def add(self, events: Sequence[StreamEvent]) -> None:
        for event in events:
            if event.choice == 0 and self._bytes <= traffic.MAX_BYTES:
                self._events.append(StreamEvent(text=event.text, reasoning=event.reasoning, calls=event.calls))
                self._bytes += event.size

    async def keep(self, queries: Queries, pending: PendingReceipt) -> None:
        """Store the transcript. A failure is only logged: the request has been paid for, so it must be answered."""
        try:
            request, answer = (json_codec.encode(part) for part in (self._asked(), self._answered()))
            of = pending.organisation_id, pending.request_id, pending.model_id, pending.model
            await queries.run(partial(traffic.keep, *of, request, answer), writes=True)
        except Exception as error:  # its message might quote the text
            logger.warning("The request's text could not be kept (%s).", type(error).__name__)

    def _asked(self) -> Json:
        request = self._request
        relaxed = {"relaxed": True} if request.relaxed_top_k else {}
        if request.prompts:
            return {"prompt": request.prompts[0], "raw": True} | relaxed
        fields = bodies.generation(request, self._prompts, cache_salt="")
        return {name: fields[name] for name in _FIELDS if name in fields} | relaxed

    def _answered(self) -> Json:
        message: Json = {"role": "assistant", "content": "".join(event.text for event in self._events)}
        if reasoning := "".join(event.reasoning for event in self._events):
            message["reasoning_content"] = reasoning
        calls: dict[int, Json] = {}
        for delta in (delta for event in self._events for delta in event.calls):
            opened = call_json(delta.id, delta.name, "")
            calls.setdefault(delta.index, opened)["function"]["arguments"] += delta.arguments
        return message | ({"tool_calls": list(calls.values())} if calls else {})
