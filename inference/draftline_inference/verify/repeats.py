"""Checks that greedy and seeded text is the same with the drafter on and off."""

from dataclasses import dataclass
from functools import partial

from draftline_inference.verify import prompts
from draftline_inference.verify.host import HostError
from draftline_inference.verify.request_format import RequestFormat

ANSWER_TOKENS = 32
_SETTINGS = {"greedy": {"temperature": 0}, "seeded": {"temperature": 1, "seed": 1729}}


@dataclass(frozen=True, slots=True)
class Repeat:
    kind: str
    pairs: int  # 0 where the host refused a seed or the switch
    identical: int


def compare(form: RequestFormat) -> list[Repeat]:
    repeats = []
    for kind, settings in _SETTINGS.items():
        # The promise is about the host's default mode, so a `speculation` among the extra fields is left out.
        ask = partial(form.ask, prompts.REPEATED, ANSWER_TOKENS, **settings, logprobs=None, speculation=None)
        try:
            off = ask(speculation={"mode": "off"})
        except HostError as error:
            if not error.refuses_a_field:
                raise
            repeats.append(Repeat(kind, 0, 0))
            continue
        on = ask()
        repeats.append(Repeat(kind, len(on), sum(one.text == other.text for one, other in zip(on, off, strict=True))))
    return repeats
