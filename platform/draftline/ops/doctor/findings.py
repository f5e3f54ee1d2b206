"""The outcomes of a check."""

from dataclasses import dataclass
from typing import Literal

TIMEOUT_SECONDS = 5


class CheckFailed(Exception):
    """A check found a fault."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


class CheckNote(Exception):
    """A part is switched off, could not be checked, or deserves a warning. It is not a failure."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One line of the doctor's report."""

    name: str
    state: Literal["ok", "noted", "failed"]
    found: str
    remedy: str = ""
