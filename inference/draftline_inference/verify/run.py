"""One run, in order: agree on how to ask, judge a sample and greedy text, compare repeats, add up the cost."""

from collections.abc import Iterator

import numpy as np

from draftline_inference.verify import greedy, repeats, replies, sensitivity, uniformity
from draftline_inference.verify.host import Fields, Host
from draftline_inference.verify.reference import Reference
from draftline_inference.verify.replies import Listing
from draftline_inference.verify.report import Report
from draftline_inference.verify.request_format import CHAT, RequestFormat, negotiate
from draftline_inference.verify.sample import Sample, draw


def verify(
    host: Host, listing: Listing, reference: Reference, tokens: int, extra: Fields, rng: np.random.Generator
) -> Report:
    form = negotiate(host, reference, extra)
    sample = draw(form, tokens, rng)
    evidence = uniformity.judge(np.array(sample.places))
    first_choices = greedy.check(form)
    compared = repeats.compare(form)
    breaks_promise = listing.is_reproducible and any(each.identical < each.pairs for each in compared)
    has_passed = all(each.passed for each in evidence) and first_choices.passed and not breaks_promise
    return Report(
        verdict="passed" if has_passed else "failed",
        route=form.route,
        tokens=len(sample.places),
        answers=sample.answers,
        retokenized_answers=sample.retokenized,
        evidence=evidence,
        greedy=first_choices,
        sensitivity=sensitivity.estimate(np.array(sample.bands), len(reference.vocabulary.scored)),
        reproducible=listing.is_reproducible,
        repeats=compared,
        cost=replies.total_cost(host.usages, listing),
        caveats=list(_caveats(listing, form, sample, compared)),
    )


def _caveats(listing: Listing, form: RequestFormat, sample: Sample, compared: list[repeats.Repeat]) -> Iterator[str]:
    if sample.retokenized:
        yield (
            f"The text of {sample.retokenized} of {sample.answers} answers had to be tokenized again, as no logprobs "
            "spelt it out. The host may have split it otherwise, so the false-alarm rate is not assured."
        )
    if form.route != CHAT and form.reference.template:
        yield "The host's chat route is missing or has another template, so only plain completions were tested."
    if not all(usage.prompt_tokens for usage in form.host.usages):
        yield "The host does not count prompt tokens, so a chat template that differs could pass for a fault."
    if not form.has_extensions:
        yield "The host refuses neutral values of top_k, min_p or repetition_penalty, so its own defaults applied."
    if any(each.pairs for each in compared) and not listing.supports("speculation"):
        yield "The host does not list `speculation`, so it may have ignored the request to turn its drafter off."
    if form.extra:
        yield f"Requests had extra fields: {', '.join(form.extra)}. They were judged as sampling at temperature 1."
