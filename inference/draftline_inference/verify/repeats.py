"""Greedy and seeded text, with the drafter on and off."""

from dataclasses import dataclass

from draftline_inference.verify import prompts
from draftline_inference.verify.host import Host, HostError
from draftline_inference.verify.request_format import RequestFormat

ANSWER_TOKENS = 32
_SETTINGS = {"greedy": {"temperature": 0}, "seeded": {"temperature": 1, "seed": 1729}}


@dataclass(frozen=True, slots=True)
class Repeat:
    kind: str
    pairs: int  # 0 where the host refused a seed or the switch
    identical: int


def compare(host: Host, form: RequestFormat) -> list[Repeat]:
    repeats = []
    for kind, settings in _SETTINGS.items():
        # The promise is about the host's default mode, so a `speculation` among the extra fields is left out.
        shared = settings | {"logprobs": None, "speculation": None}
        requests = [form.request(prompt, ANSWER_TOKENS) | shared for prompt in prompts.REPEATED]
        try:
            off = host.complete(form.route, [each | {"speculation": {"mode": "off"}} for each in requests])
        except HostError as error:
            if not error.refuses_a_field:
                raise
            repeats.append(Repeat(kind, 0, 0))
            continue
        on = host.complete(form.route, requests)
        repeats.append(Repeat(kind, len(on), sum(one.text == other.text for one, other in zip(on, off, strict=True))))
    return repeats
