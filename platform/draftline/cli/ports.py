"""Claiming the ports that commands listen on."""

import errno
import socket

from draftline.core.errors import DraftlineError


def listen(host: str, port: int) -> socket.socket:
    """Claim an address, or say why not. Port 0 takes any that is free."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise DraftlineError(
                f"Port {port} is in use. Stop what is using it, or choose another with --port."
            ) from None
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise DraftlineError(f"Cannot listen on {host} port {port}: {cause}. Check --host and --port.") from None


def free_port() -> int:
    with listen("127.0.0.1", 0) as probe:
        return int(probe.getsockname()[1])
