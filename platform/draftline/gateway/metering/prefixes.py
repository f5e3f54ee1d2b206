"""Tracks how much of a prompt an organisation has sent before: the most that a worker can have had cached.

A request that is cut short may end before its worker says. Prefixes are known by salted hashes, never by their text.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import takewhile

from msgspec.structs import replace

from draftline.core import json_codec
from draftline.gateway.metering.prompt_size import TYPICAL_BYTES_A_TOKEN, TYPICAL_PIXELS_A_TOKEN
from draftline.gateway.redis_scripts import RedisScripts
from draftline.protocol.types import Image, Message, Request, Text

REMEMBER_SECONDS = 86_400
MOST_IN_REDIS = 50_000  # hashes, for one organisation and model
MOST_HERE = 100_000
# Each prefix is longer than the last by a sixteenth, so a 60 KB prompt has about 80.
_LEAST_STEP_BYTES, _STEPS_A_LENGTH = 64, 16

# Returns how many of the hashes, from the first, it had already.
_ADD = b"""
local known = 0
for index = 4, #ARGV do
    if redis.call('ZADD', KEYS[1], ARGV[1], ARGV[index]) == 0 and known == index - 4 then known = known + 1 end
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[2] - 1)
redis.call('EXPIRE', KEYS[1], ARGV[3])
return known
"""


class _HashedText:
    def __init__(self, text: bytes, salt: bytes) -> None:
        self.size, self.salt = len(text), salt
        self.hashes: list[bytes] = []
        self.ends = [0]
        self.known_here = 0
        self.known_in_redis: asyncio.Future[int | None]
        running = blake2b(salt, digest_size=8)
        while (end := self.ends[-1] + max(_LEAST_STEP_BYTES, self.ends[-1] // _STEPS_A_LENGTH)) <= self.size:
            running.update(text[self.ends[-1] : end])
            self.hashes.append(running.digest())
            self.ends.append(end)

    async def known_bytes(self) -> int:
        """How much had been sent before, rounded up to the next prefix's end in the customer's favour."""
        known = max(self.known_here, await self.known_in_redis or 0)
        return known and [*self.ends, self.size][known + 1]


class Prefixes:
    """The hashes of prefixes already sent.

    They are kept in Redis, as the next request may reach another process, and here too, in case there is no Redis.
    """

    def __init__(self, redis: RedisScripts) -> None:
        self._redis = redis
        self._here: OrderedDict[bytes, None] = OrderedDict()

    def add(self, prompts: "Prompts") -> None:
        """Note a request's prompts. Nothing waits for Redis unless `known_shares` is asked."""
        for texts in prompts:
            for text in texts:
                self._add(text)

    def _add(self, text: _HashedText) -> None:
        here = self._here
        text.known_here = len(list(takewhile(here.__contains__, text.hashes)))
        for each in reversed(text.hashes):  # the longest are forgotten first
            here[each] = None
            here.move_to_end(each)
        while len(here) > MOST_HERE:
            here.popitem(last=False)
        name, hashes = f"prefixes:{text.salt.hex()}", (each.hex() for each in text.hashes)
        text.known_in_redis = self._redis.run(_ADD, [name], time.time(), MOST_IN_REDIS, REMEMBER_SECONDS, *hashes)


Prompts = list[list[_HashedText]]


def hashed(request: Request, cache_salt: str, model_id: int) -> Prompts:
    salt = blake2b(f"{cache_salt}:{model_id}".encode(), digest_size=16).digest()
    # Chat templates differ in whether tools come before the system message, so each is a text of its own.
    chat = [
        list(map(_with_digests, request.messages)) if request.parts(Image) else request.messages,
        *filter(None, [request.toolbox.tools]),
    ]
    prompts: Sequence[Sequence[object]] = [[prompt] for prompt in request.prompts] or [chat]
    return [[_HashedText(json_codec.encode(part), salt) for part in parts] for parts in prompts]


def _with_digests(message: Message) -> Message:
    """The message with each image as its digest, repeated to about the length of a text of as many tokens."""

    def as_text(image: Image) -> Text:
        size = image.pixels // TYPICAL_PIXELS_A_TOKEN * TYPICAL_BYTES_A_TOKEN
        return Text(image.digest * (size // len(image.digest) + 1))

    return replace(message, content=tuple([as_text(it) if isinstance(it, Image) else it for it in message.content]))


async def known_shares(prompts: Prompts) -> list[float]:
    """For each prompt, the share of it that had been sent before it was added."""
    return [sum([await text.known_bytes() for text in texts]) / sum(text.size for text in texts) for texts in prompts]
