"""Drawing a fixed number of tokens from a host, and placing each under the reference."""

from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np

from draftline_inference.core.errors import InferenceError
from draftline_inference.verify import prompts, sensitivity, uniformity
from draftline_inference.verify.reference import Reference
from draftline_inference.verify.request_format import RequestFormat
from draftline_inference.verify.uniformity import Vector

ANSWER_TOKENS = 100
_SHORTEST_REQUEST = 16
# Bounds on what a hopeless run can spend.
_MAX_REQUESTS_A_ROUND = 12
_LEAST_TOKENS_AN_ANSWER = 4


@dataclass(slots=True)
class Sample:
    places: list[float] = field(default_factory=list)
    bands: list[Vector] = field(default_factory=list)
    answers: int = 0
    retokenized: int = 0  # answers
    foreign: int = 0


def draw(form: RequestFormat, size: int, rng: np.random.Generator) -> Sample:
    """Draw `size` tokens. When to stop depends on the count alone, never on how the evidence looks."""
    sample, reference, upcoming = Sample(), form.reference, cycle(prompts.OPEN)
    while missing := size - len(sample.places):
        asked = list(islice(upcoming, min(-(-missing // ANSWER_TOKENS), _MAX_REQUESTS_A_ROUND)))
        length = max(_SHORTEST_REQUEST, min(ANSWER_TOKENS, -(-missing // len(asked))))
        for prompt, reply in zip(asked, form.ask(asked, length), strict=True):
            recovered = reference.vocabulary.recover(reply.text, reply.pieces)
            sample.answers += 1
            sample.retokenized += recovered.is_retokenized
            sample.foreign += recovered.is_foreign
            _place(sample, reference, prompt, recovered.tokens[:length], rng)
        del sample.places[size:], sample.bands[size:]
        _check_progress(sample)
    return sample


def _place(sample: Sample, reference: Reference, prompt: str, answer: list[int], rng: np.random.Generator) -> None:
    for token, probs in zip(answer, reference.probabilities(reference.encode(prompt), answer), strict=True):
        if reference.vocabulary.scored[token]:
            ordered = np.sort(probs)[::-1]
            [start], [end] = uniformity.cdf_intervals(ordered, probs[[token]])
            sample.places.append(start + rng.random() * (end - start))
            sample.bands.append(sensitivity.rank_bands(ordered))


def _check_progress(sample: Sample) -> None:
    if sample.foreign > max(1, sample.answers // 4):
        raise InferenceError("The host's logprobs name tokens that the reference does not have. Check --reference.")
    if sample.answers >= _MAX_REQUESTS_A_ROUND and len(sample.places) < sample.answers * _LEAST_TOKENS_AN_ANSWER:
        raise InferenceError(
            f"The host's {sample.answers} answers held only {len(sample.places)} tokens that can be scored. "
            "If the model thinks before it answers, turn that off with --extra."
        )
