"""Finds out, by its behaviour, whether a server lets one organisation detect another's prompt."""

import random
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from draftline.fleet import probe
from draftline.fleet.probe import ProbeFailed
from draftline.fleet.workers import kind_test

if TYPE_CHECKING:
    from aiohttp import ClientSession

SECONDS = 45
# Each is one token in common vocabularies.
_WORDS = (
    *("time", "year", "way", "day", "man", "world", "life", "hand", "part", "child"),
    *("eye", "place", "work", "week", "case", "point", "house", "water", "room", "book"),
)
_SHORT_WORDS, _LONG_WORDS, _LLAMA_CPP_WORDS = 200, 2000, 30
_QUICK_SECONDS = 1  # a server that reads the short prompt in this time is given the long one too
_SHARED_TOKENS = 16  # more than two fresh prompts have in common by chance
_MORE_SALTS = 3
_SAVED_SECONDS = 0.02
# A busy server's times vary, so a verdict by timing takes this many rounds.
_QUICKER_ROUNDS, _EVEN_ROUNDS = 8, 2


class _Reply(NamedTuple):
    cached_tokens: int
    seconds: float


async def shares_prompts(session: "ClientSession", address: str, model: str, context_length: int) -> bool:
    """Whether a prompt sent under one salt is cached for another. A long one is tried too, as some cache only those."""
    short, long = (min(words, context_length // 2) for words in (_SHORT_WORDS, _LONG_WORDS))
    prompt, salt = _prompt(short), secrets.token_hex(16)
    first, other, same = [await complete(session, address, model, prompt, salt=each) for each in (salt, "", salt)]
    if _has_more_cached(other, first):
        return True
    if _has_more_cached(same, first):  # it has a cache, and reports it
        # The salt kept it apart, or else the second went to another machine behind the same address.
        more = [await complete(session, address, model, prompt) for _ in range(_MORE_SALTS)]
        return any(_has_more_cached(each, first) for each in more)
    ask = partial(complete, session, address, model)
    if await _shares_at(ask, short):
        return True
    return other.seconds < _QUICK_SECONDS and long > short and await _shares_at(ask, long)


async def shares_inputs(session: "ClientSession", address: str, model: str, kind: str, context_length: int) -> bool:
    """`shares_prompts` for a model that embeds or reranks. One built on a decoder has a prefix cache too.

    These answers count no cached tokens, so only their time shows it.
    """

    async def ask(text: str) -> _Reply:
        started = time.perf_counter()
        await kind_test.call(session, address, model, kind, text, SECONDS)
        return _Reply(0, time.perf_counter() - started)

    short, long = (min(words, context_length // 2) for words in (_SHORT_WORDS, _LONG_WORDS))
    if await _shares_at(ask, short):
        return True
    try:
        return long > short and (await ask(_prompt(short))).seconds < _QUICK_SECONDS and await _shares_at(ask, long)
    except ProbeFailed as failure:
        if failure.status not in kind_test.REFUSALS:
            raise
        return False  # llama.cpp does not state its longest input, which is often 512 tokens


async def llama_cpp_keeps_prompts(session: "ClientSession", address: str, model: str, slots: int) -> bool:
    """Whether a prompt comes back from host memory after each slot has held another.

    `cache_prompt: false` stops its reuse, but not the copying, whose time depends on what others have sent.
    """

    async def cached(prompt: str) -> int:
        body = {"model": model, "prompt": prompt, "cache_prompt": True}
        return (await _timed(session, f"{address}/v1/completions", body)).cached_tokens

    # A slot whose prompt begins alike would be chosen over the one that has been idle longest.
    openings = random.sample([f"{one} {two}" for one in _WORDS for two in _WORDS], min(slots, 256) + 1)
    first, *others = (f"{opening} {_prompt(_LLAMA_CPP_WORDS)}" for opening in openings)
    fresh = await cached(first)
    for other in others:
        await cached(other)
    return await cached(first) - fresh >= _SHARED_TOKENS


async def complete(
    session: "ClientSession", address: str, model: str, prompt: str, seconds: float = SECONDS, salt: str = ""
) -> _Reply:
    """Time a one-token completion, under a new salt unless one is given.

    It tries the chat route first, as some hosts have only that, and then the plain one, as a base model has no chat.
    """
    body = {"model": model, "cache_salt": salt or secrets.token_hex(16)}
    try:
        messages = [{"role": "user", "content": prompt}]
        return await _timed(session, f"{address}/v1/chat/completions", {**body, "messages": messages}, seconds)
    except ProbeFailed as failure:
        if failure.status not in (400, 404):
            raise
    return await _timed(session, f"{address}/v1/completions", {**body, "prompt": prompt}, seconds)


async def _shares_at(ask: Callable[[str], Awaitable[_Reply]], words: int) -> bool:
    """The test of `shares_prompts`, at one length of prompt.

    A server need not report cached tokens, so a far quicker repeat counts too.
    """
    quicker = even = 0
    while quicker < _QUICKER_ROUNDS and even < _EVEN_ROUNDS:
        prompt = _prompt(words)
        first, second = [await ask(prompt) for _ in range(2)]
        if _has_more_cached(second, first):
            return True
        is_quicker = first.seconds - second.seconds >= max(_SAVED_SECONDS, first.seconds / 2)
        quicker, even = quicker + is_quicker, even + (not is_quicker)
    return quicker == _QUICKER_ROUNDS


def _has_more_cached(later: _Reply, first: _Reply) -> bool:
    return later.cached_tokens - first.cached_tokens >= _SHARED_TOKENS


async def _timed(session: "ClientSession", url: str, body: dict[str, Any], most_seconds: float = SECONDS) -> _Reply:
    started = time.perf_counter()
    answer = probe.object_in(await probe.fetch(session, url, {**body, "max_tokens": 1}, most_seconds))
    seconds = time.perf_counter() - started
    match answer:
        case {"usage": {"prompt_tokens_details": {"cached_tokens": int(cached)}}} | {
            "timings": {"cache_n": int(cached)}
        }:
            return _Reply(cached, seconds)
    return _Reply(0, seconds)


def _prompt(words: int) -> str:
    return " ".join(random.choices(_WORDS, k=words))
