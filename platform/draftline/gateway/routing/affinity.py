"""Remembers which worker had each conversation's last turn, and so has its prefix cached."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

from draftline.core import json_codec
from draftline.gateway.redis_scripts import RedisScripts
from draftline.protocol.types import Message, Request

REMEMBER_SECONDS = 1800
MOST_REMEMBERED_HERE = 50_000
PLAIN_PREFIX = 1000  # characters or tokens. A plain prompt that is shorter has too little to cache.
_ID_HEADERS = ("x-claude-code-session-id", "x-session-affinity")

_GET = b"return redis.call('GET', KEYS[1]) or ''"
_SET = b"return redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])"


class Conversation(NamedTuple):
    digest: str  # salted, so that it tells nothing of the text to whoever reads Redis
    may_be_cached: bool  # a first turn is not, and goes wherever there is most room


def conversation_of(request: Request, headers: Mapping[str, str], salt: str) -> Conversation | None:
    """Identify a conversation by the client's id, or else by its whole opening: an agent's users share a prefix."""
    named = request.conversation or next(filter(None, map(headers.get, _ID_HEADERS)), "")
    opening: object = named
    if named:
        may_be_cached = True
    elif request.prompts:
        opening, may_be_cached = request.prompts[0][:PLAIN_PREFIX], True
        if len(request.prompts[0]) < PLAIN_PREFIX:
            return None
    else:
        length = _opening_length(request.messages)
        opening, may_be_cached = request.messages[:length], length < len(request.messages)
    return Conversation(
        blake2b(json_codec.encode([salt, request.model.lower(), opening]), digest_size=12).hexdigest(), may_be_cached
    )


def _opening_length(messages: Sequence[Message]) -> int:
    """How many messages come before the first answer. Agents open with several, of which the last is the task."""
    has_asked = False
    for index, message in enumerate(messages):
        if has_asked and message.role == "assistant":
            return index
        has_asked |= message.role == "user"
    return len(messages)


class Affinity:
    """The worker of each conversation.

    It is kept in Redis, as the next turn may reach another process, and here too, in case there is no Redis.
    """

    def __init__(self, redis: RedisScripts) -> None:
        self._redis = redis
        self._here: OrderedDict[str, str] = OrderedDict()

    async def worker_of(self, conversation: Conversation) -> str:
        shared: bytes | None = await self._redis.run(_GET, [f"conversation:{conversation.digest}"])
        return shared.decode() if shared else self._here.get(conversation.digest, "")

    def remember(self, conversation: Conversation, url: str) -> None:
        self._redis.run(_SET, [f"conversation:{conversation.digest}"], url, REMEMBER_SECONDS)
        self._here[conversation.digest] = url
        self._here.move_to_end(conversation.digest)
        if len(self._here) > MOST_REMEMBERED_HERE:
            self._here.popitem(last=False)
