"""A run's findings, and the text that reports them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from draftline_inference.verify.greedy import MARGIN_NATS, Greedy
from draftline_inference.verify.repeats import Repeat
from draftline_inference.verify.replies import Cost
from draftline_inference.verify.sensitivity import POWER, Sensitivity
from draftline_inference.verify.uniformity import FALSE_ALARM_RATE, TAIL, TOLERANCE, Evidence

_LABELS = {"shape": "distance from uniform", "mean": "mean place", "tail": f"share in the last {TAIL:.0%}"}


@dataclass(frozen=True, slots=True)
class Report:
    verdict: Literal["passed", "failed"]
    route: str
    tokens: int
    answers: int
    retokenized_answers: int
    evidence: list[Evidence]
    greedy: Greedy
    sensitivity: Sensitivity
    reproducible: bool  # what the host promises
    repeats: list[Repeat]
    cost: Cost
    caveats: list[str]
    false_alarm_rate: float = FALSE_ALARM_RATE
    tolerance: float = TOLERANCE


def lines(report: Report) -> Iterator[str]:
    yield f"{report.verdict.upper()}: {_finding(report)}"
    yield f"\n{report.tokens:,} tokens in {report.answers} answers of /{report.route}, placed from 0 (likeliest) to 1:"
    for each in report.evidence:
        allowed = f"expected {each.expected:.3f}, allowed {each.least:.3f} to {each.most:.3f}"
        yield f"  {_LABELS[each.test]:<23}{each.observed:.3f}  {allowed}  {'ok' if each.passed else 'FAILED'}"
    yield (
        f"  An honest host fails at most {report.false_alarm_rate:.0%} of runs. "
        f"Each limit allows {report.tolerance} for rounding."
    )
    yield f"\nGreedy text: {_strays(report.greedy)}"
    promises = "promises" if report.reproducible else "does not promise"
    yield f"\nDrafter on and off (the host {promises} exactly the same text):"
    for repeat in report.repeats:
        outcome = f"{repeat.identical} of {repeat.pairs} pairs identical"
        yield f"  {repeat.kind}  {outcome if repeat.pairs else 'not compared: the host refused the request'}"
    yield f"\nFaults that this run would catch about {POWER:.0%} of the time:"
    yield from (f"  {fault}" for fault in _visible_faults(report.sensitivity) or ["none: raise --tokens"])
    yield f"\nCost: {_cost(report.cost)}"
    yield from (f"Note: {caveat}" for caveat in report.caveats)


def _finding(report: Report) -> str:
    if report.verdict == "passed":
        gap = "" if report.greedy.tokens else " Greedy text could not be scored, so lossy speculation is not ruled out."
        return f"the host's tokens are consistent with exact sampling from the reference.{gap}"
    failed = next((each for each in reversed(report.evidence) if not each.passed), None)
    if failed is None and not report.greedy.passed:
        return "greedy text strays from the reference, as from lossy speculation, a penalty or other weights."
    if failed is None:
        return "the host promises the same text with the drafter on and off, and it differed."
    if failed.test == "shape":
        return "the host's tokens do not follow the reference."
    if failed.observed < failed.expected:
        return "too few unlikely tokens, as from top-p, top-k, a lower temperature or lossy speculation."
    return "too many unlikely tokens, as from a higher temperature, a penalty, or other weights or another prompt."


def _strays(greedy: Greedy) -> str:
    if not greedy.tokens:
        return "not scored, as no logprobs spelt it out. Lossy speculation could go unseen."
    return (
        f"{greedy.strays} of {greedy.tokens} tokens are over {MARGIN_NATS:g} nat behind the reference's first choice, "
        f"allowed {greedy.allowed}  {'ok' if greedy.passed else 'FAILED'}"
    )


def _visible_faults(seen: Sensitivity) -> list[str]:
    faults = {
        "a temperature of {} or less, in place of 1": seen.temperature_below,
        "a temperature of {} or more": seen.temperature_above,
        "a top-p of {} or less": seen.top_p,
        "a top-k of {} or less": seen.top_k,
    }
    return [sentence.format(value) for sentence, value in faults.items() if value is not None]


def _cost(cost: Cost) -> str:
    if cost.prompt_tokens is None:
        used = f"{cost.requests} requests, whose tokens the host did not count"
    else:
        used = f"{cost.requests} requests, {cost.prompt_tokens:,} prompt and {cost.completion_tokens:,} output tokens"
    if cost.usd is None:
        return f"{used}; the host states no price."
    return f"{used}; ${cost.usd:.6f}, {'as charged' if cost.usd_from == 'usage' else 'at its listed prices'}."
