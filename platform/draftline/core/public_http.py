"""HTTP to an address that a customer gave. It reaches the public internet, and never this site's own network."""

import asyncio
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Some releases of Python call these global: protocol assignments, 6to4, which wraps any address, and Azure's host.
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "168.63.129.16/32")]
# Not the event loop's own threads, where a customer's slow name server would delay the lookups of workers.
_lookups = ThreadPoolExecutor(16, "names")


def is_public(host: str) -> bool:
    """Whether an IP address is on the public internet."""
    address = ip_address(host)
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _NOT_PUBLIC)


def new_session() -> aiohttp.ClientSession:
    """A session that connects only to public addresses. It uses no proxy, keeps no cookie and unpacks nothing."""
    connector = aiohttp.TCPConnector(socket_factory=_public_socket, resolver=_Resolver(), ssl=tls(), force_close=True)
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
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(_lookups, look_up)
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=its_family, proto=protocol, flags=0)
            for its_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        pass
