"""Whose address a real `draftline serve` counts against. The tests' own is 127.0.0.1."""

import subprocess
import sys

import pytest
import requests

from draftline_billing.promos.promo_codes import NETWORK_GUESSES
from tests.support.commands import one_line_of, run, serving
from tests.support.waiting import free_port


def submit(url, form, headers):
    token = "t" * 32
    form = {**form, "csrfmiddlewaretoken": token}
    return requests.post(url, form, headers=headers, cookies={"csrftoken": token}).status_code


def attempts(url, keys):
    """For each limit on an address: one attempt that fails cheaply, and how many of them are allowed."""

    def guess(number, headers):
        headers = {**headers, "x-api-key": keys[number % len(keys)]}
        return requests.post(f"{url}/v1/credits/redeem", json={"code": "WRONG"}, headers=headers).status_code

    return {
        "sign-in": (lambda _, headers: submit(f"{url}/accounts/login/", {}, headers), 30),
        "sign-up": (lambda _, headers: submit(f"{url}/accounts/signup/", {}, headers), 20),
        "promo": (guess, NETWORK_GUESSES),
    }.items()


def install(environment):
    """Returns keys of enough organisations that none reaches its own limit on guesses."""
    code = """
from draftline.core import startup; startup.set_up_django(); startup.migrate()
from draftline.accounts import organisations
from draftline.keys import api_keys
for name in "abcd": print(api_keys.create(organisations.create(name), "Key", None)[1])"""
    return subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True).split()


@pytest.mark.parametrize("proxies", ["", "192.0.2.1, 10.0.0.0/8"])
def test_a_forwarded_address_from_anyone_else_is_ignored(environment, proxies):
    keys = install(environment)
    # The second variable is uvicorn's own, and must not count.
    with serving({**environment, "DRAFTLINE_TRUSTED_PROXIES": proxies, "FORWARDED_ALLOW_IPS": "*"}) as server:
        for name, (attempt, allowed) in attempts(server.url, keys):
            statuses = [attempt(n, {"x-forwarded-for": f"198.51.100.{n}"}) for n in range(allowed + 1)]
            assert statuses.index(429) == allowed, name


def test_a_trusted_proxy_names_the_client_and_the_client_cannot(environment):
    keys = install(environment)
    with serving({**environment, "DRAFTLINE_TRUSTED_PROXIES": "127.0.0.1 10.0.0.0/8"}) as server:
        for name, (attempt, allowed) in attempts(server.url, keys):
            # What the client sent, then what each of two proxies added.
            chains = [f"198.51.100.{n}, 203.0.113.7, 10.0.0.{n}" for n in range(allowed + 1)]
            statuses = [attempt(n, {"x-forwarded-for": chain}) for n, chain in enumerate(chains)]
            assert statuses.index(429) == allowed, name
            for other in ("203.0.113.8", "[2001:db8::1]:443", "unknown"):
                assert attempt(3, {"x-forwarded-for": other}) == statuses[0], (name, other)


@pytest.mark.parametrize("word", ["*", "proxy.internal", "10.0.0.1/8"])
def test_a_malformed_list_gets_one_line(environment, word):
    result = run({**environment, "DRAFTLINE_TRUSTED_PROXIES": f"127.0.0.1,{word}"}, "serve", "--port", free_port())
    assert f"DRAFTLINE_TRUSTED_PROXIES holds {word!r}" in one_line_of(result)
