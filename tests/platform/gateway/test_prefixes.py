"""What two gateway processes know of an organisation's earlier prompts, on a real Redis."""

import asyncio

import pytest
import redis

from draftline.gateway.metering import prefixes
from draftline.gateway.redis_scripts import RedisScripts
from draftline.protocol.types import Request


def test_a_prefix_is_known_to_every_process_but_only_for_its_organisation_and_model(own_redis, monkeypatch):
    monkeypatch.setattr(prefixes, "MOST_IN_REDIS", 100)

    async def shares(*prompts, salt="acme", model_id=1):
        scripts = RedisScripts(own_redis.url)
        added = prefixes.hashed(Request(model="tiny", prompts=prompts), salt, model_id)
        prefixes.Prefixes(scripts).add(added)
        known = await prefixes.known_shares(added)
        await scripts.close()
        return known

    async def story():
        old, new = "é" * 2000, "ü" * 2000
        assert await shares(old) == [0]
        assert await shares(old, old + new) == [1, pytest.approx(0.515, abs=0.016)]
        assert await shares(old, salt="other") == await shares(old, model_id=2) == [0]
        assert await shares(new, list(range(999))) == [0, 0]

    asyncio.run(story())
    with redis.Redis.from_url(own_redis.url) as stored:
        assert max(stored.zcard(name) for name in stored.keys()) == 100  # noqa: SIM118
