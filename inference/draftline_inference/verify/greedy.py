"""The greedy test: at temperature 0 each token must be the reference's first choice, or all but tie with it.

Lossy speculation can hide in a sample: a host may draft little on open prompts, and what it keeps is plausible. It
cannot hide here, as a kept draft that is not the first choice cannot be put down to chance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from draftline_inference.verify import prompts
from draftline_inference.verify.reference import Reference
from draftline_inference.verify.request_format import RequestFormat

ANSWER_TOKENS = 64
# Fixed beforehand. A logit of 32 to 64 in bfloat16 has steps of 0.25, so this is four of them.
MARGIN_NATS = 1.0
ALLOWED_STRAYS = 1


@dataclass(frozen=True, slots=True)
class Greedy:
    tokens: int
    strays: int  # tokens more than the margin behind the first choice
    allowed: int
    passed: bool


def check(form: RequestFormat) -> Greedy:
    found = []
    for prompt in prompts.PREDICTABLE:  # one at a time, since a busy host drafts less
        [reply] = form.ask([prompt], ANSWER_TOKENS, temperature=0)
        recovered = form.reference.vocabulary.recover(reply.text, reply.pieces)
        if not recovered.is_retokenized:  # one boundary guessed wrong would look like a stray
            found += gaps(form.reference, form.reference.encode(prompt), recovered.tokens[:ANSWER_TOKENS])
    return judge(found)


def gaps(reference: Reference, prompt: Sequence[int], answer: Sequence[int]) -> list[float]:
    """How far each scored token is behind the first choice, in nats."""
    return [
        math.log(probs.max() / max(probs[token], 1e-300))
        for token, probs in zip(answer, reference.probabilities(prompt, answer), strict=True)
        if reference.vocabulary.scored[token]
    ]


def judge(found: Sequence[float]) -> Greedy:
    strays = sum(gap > MARGIN_NATS for gap in found)
    return Greedy(len(found), strays, ALLOWED_STRAYS, strays <= ALLOWED_STRAYS)
