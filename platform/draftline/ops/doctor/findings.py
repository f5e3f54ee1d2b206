from dataclasses import dataclass
from typing import Literal

TIMEOUT_SECONDS = 5


class Broken(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


class Noted(Exception):
    """The part is switched off, or could not be checked. That is no failure."""


@dataclass(frozen=True, slots=True)
class Finding:
    name: str
    state: Literal["ok", "noted", "failed"]
    found: str
    remedy: str = ""
