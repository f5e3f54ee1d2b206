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

from draftline.core.lanes import Lane

LOOKUPS_AT_ONCE = 32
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


class PublicHttp:
    """Makes sessions. Names are looked up in threads of its own, so that a slow name server delays only its owner."""

    def __init__(self) -> None:
        self._lane = Lane("lookups of names", slots=LOOKUPS_AT_ONCE, most_waiting=1024)
        self._threads = ThreadPoolExecutor(LOOKUPS_AT_ONCE, "names")

    def session(self, caller: Hashable) -> aiohttp.ClientSession:
        """A session that connects only to public addresses. It uses no proxy, keeps no cookie and unpacks nothing."""
        resolver = _Resolver(partial(self._lane.run, caller, self._threads))
        connector = aiohttp.TCPConnector(
            socket_factory=_public_socket, resolver=resolver, use_dns_cache=False, ssl=tls()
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
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=its_family, proto=protocol, flags=0)
            for its_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        pass
