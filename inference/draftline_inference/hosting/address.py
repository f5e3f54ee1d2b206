"""The address at which gateways reach this worker."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting.launch import Launch

_EVERY_INTERFACE = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}  # each with its loopback


def local_url(host: str, port: int) -> str:
    """The address at which this machine reaches a server that listens on `host`."""
    return _url(_EVERY_INTERFACE.get(host, host), port)


def control_plane_url(typed: str) -> str:
    url = typed.strip().rstrip("/").removesuffix("/v1").removesuffix("/api")
    if not _is_url(url):
        raise InferenceError("--join takes the control plane's URL, as in http://10.0.0.1:8000.")
    return url


def own_url(launch: Launch, control_plane: str, advertise: str | None) -> str:
    """The URL to join with. Raises OSError while the control plane cannot be resolved or has no route."""
    url = _advertised(advertise.strip(), launch.port) if advertise else None
    # Behind a proxy or a tunnel, which shows as another port, the engine may well listen on loopback.
    is_direct = url is None or urlsplit(url).port == launch.port
    if url is None:
        host = _source_towards(control_plane, launch) if launch.host in _EVERY_INTERFACE else launch.host
        url = _url(host, launch.port)
    is_hidden = is_loopback(urlsplit(url).hostname or "") or (is_direct and is_loopback(launch.host))
    if is_hidden and not is_loopback(_source_towards(control_plane, launch)):
        raise InferenceError(
            f"The control plane at {control_plane} cannot reach a worker on loopback. Pass --host 0.0.0.0 or this "
            "machine's private address, and give no loopback address to --advertise."
        )
    return url


def _advertised(typed: str, port: int) -> str:
    """The URL that --advertise means. It takes a URL, a host and a port, or a host alone."""
    if "://" in typed:
        url = typed
    elif "]:" in typed or typed.count(":") == 1:
        url = f"http://{typed}"
    else:
        url = _url(typed.strip("[]"), port)
    if not _is_url(url) or urlsplit(url).hostname in _EVERY_INTERFACE:
        raise InferenceError(f"--advertise takes an address that gateways can reach, as in http://10.0.0.5:{port}.")
    return url


def _source_towards(url: str, launch: Launch) -> str:
    """The local address that reaches `url`. Connecting a UDP socket sends nothing: it only finds a route."""
    family = socket.AF_INET if launch.host == "0.0.0.0" else socket.AF_UNSPEC
    for family_found, kind, _, _, target in socket.getaddrinfo(urlsplit(url).hostname, 9, family, socket.SOCK_DGRAM):
        with suppress(OSError), socket.socket(family_found, kind) as asking:
            asking.connect(target)
            return str(asking.getsockname()[0])
    raise OSError("no route to it")


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        return parts.scheme in ("http", "https") and bool(host) and parts.port != 0 and not set(url) & set(" @?#")
    except ValueError:
        return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
