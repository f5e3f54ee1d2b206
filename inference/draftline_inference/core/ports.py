"""Claiming a worker's port before the model loads, so that a port in use is reported at once."""

import errno
import socket

from draftline_inference.core.errors import InferenceError


def claim_port(host: str, port: int) -> socket.socket:
    """Bind a socket. It does not listen yet, so connections are refused, not left hanging, while the model loads."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:  # the second for a name that cannot be encoded
        listener.close()
        raise _cannot_listen(host, port, error) from None
    return listener


def start_listening(listener: socket.socket) -> None:
    try:
        listener.listen()
    except OSError as error:  # another process took the port while the model loaded
        host, port = listener.getsockname()[:2]
        raise _cannot_listen(host, port, error) from None


def _cannot_listen(host: str, port: int, error: Exception) -> InferenceError:
    if getattr(error, "errno", None) == errno.EADDRINUSE:
        return InferenceError(f"Port {port} on {host} is already in use. Stop what uses it, or choose another --port.")
    cause = getattr(error, "strerror", error)
    return InferenceError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.")
