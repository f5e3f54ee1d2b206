"""The error that a person can act on."""


class InferenceError(Exception):
    """A mistake in what was asked for. The message is one line that names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our own lines."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
