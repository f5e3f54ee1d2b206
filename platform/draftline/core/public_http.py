"""HTTP to an address that a customer gave. It reaches the public internet, and never this site's own network."""

import socket
import ssl
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from draftline.core.lanes import Lane

LOOKUPS_AT_ONCE = 32
ADDRESSES_A_FAMILY = 3  # each one that is silent holds a socket
_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Some releases of Python call these global: protocol assignments, 6to4, which wraps any address, and Azure's host.
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "168.63.129.16/32")]


def is_public(host: str) -> bool:
    """Whether an IP address is on the public internet."""
    address = ip_address(host)
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _NOT_PUBLIC)


def url_as_given(url: str) -> URL:
    """A URL with its escapes left as they are, where it needs no more: a signed one would not survive a change."""
    return URL(url, encoded=url.isascii() and url.isprintable() and " " not in url)


class PublicHttp:
    """Makes sessions. Names are looked up in threads of its own, so that a slow name server delays only its owner."""

    def __init__(self, lookups_at_once: int = LOOKUPS_AT_ONCE) -> None:
        self._lane = Lane("lookups of names", slots=lookups_at_once, most_waiting=1024)
        self._threads = ThreadPoolExecutor(lookups_at_once, "names")

    def session(self, caller: Hashable, *, may_be_private: bool = False) -> aiohttp.ClientSession:
        """A session that connects only to public addresses. It uses no proxy, keeps no cookie and unpacks nothing.

        `may_be_private` lifts the guard, for an address that the operator has named.
        """
        resolver = _Resolver(partial(self._lane.run, caller, self._threads))
        connector = aiohttp.TCPConnector(
            socket_factory=None if may_be_private else _public_socket, resolver=resolver, use_dns_cache=False, ssl=tls()
        )
        headers = {"user-agent": "Draftline", "accept-encoding": "identity"}
        return aiohttp.ClientSession(
            connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )


@cache
def tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _public_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """The socket for one connection. Its address is checked here, so no name or redirect can change it afterwards."""
    family, kind, protocol, _, (host, *_) = address_info
    if not is_public(host):
        raise OSError("not a public address")
    return socket.socket(family, kind, protocol)


class _Resolver(AbstractResolver):
    def __init__(self, run_in_thread: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        self._run_in_thread = run_in_thread

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await self._run_in_thread(partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM))
        families = [its_family for its_family, *_ in found]
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=its_family, proto=protocol, flags=0)
            for at, (its_family, _, protocol, _, address) in enumerate(found)
            if families[:at].count(its_family) < ADDRESSES_A_FAMILY
        ]

    async def close(self) -> None:
        pass
