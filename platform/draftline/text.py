"""Text that people type and we store."""

import unicodedata

from draftline.errors import DraftlineError


def one_line(typed: str, *, what: str, max_length: int, param: str = "name") -> str:
    """Tidy the spaces of a name, and refuse what a database or a page cannot hold."""
    text = " ".join(typed.split())
    if not text:
        raise DraftlineError(f"The {what} cannot be empty.", param=param)
    if len(text) > max_length:
        raise DraftlineError(f"The {what} can be at most {max_length} characters long.", param=param)
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise DraftlineError(f"The {what} cannot hold control characters.", param=param)
    return text
