"""A request's running token counts, over all of its choices: the worker's where it gives them, and else estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from draftline.gateway.metering.prompt_size import TYPICAL_BYTES_A_TOKEN, PromptSize, check_fits
from draftline.protocol.types import Request, StreamEvent
from draftline_billing.prices import Tokens

# Far more than any tokenizer's longest token, and than the chunks that a parser cuts one into.
# A count too low for these, such as 0 beside text or one that stands still, is no count.
MAX_BYTES_A_TOKEN = 1024
MAX_CHUNKS_A_TOKEN = 4

MAX_TEMPLATE_TOKENS = 4096  # the most that a chat template is believed to add to a prompt


class Lengths(NamedTuple):
    """The limits on each choice, in tokens."""

    context: int
    asked: int  # the client's `max_tokens`
    told: int  # the worker's
    reasoning: int | None = None  # a thinking budget that the worker does not keep


@dataclass(slots=True)
class _Choice:
    uncounted_bytes: int  # below zero while an echoed prompt, which is no output, is still to come
    uncounted_chunks: int = 0
    counted: int = 0
    likely: int = 0
    in_last_chunk: int = 0
    at_most: int = 0
    reasoning: float = 0
    bytes: int = 0  # of all its output
    chunks: int = 0
    has_begun: bool = False


class TokenCounter:
    def __init__(self, request: Request, prompt: PromptSize, lengths: Lengths) -> None:
        self._lengths, self._n, self._echo = lengths, request.n, request.echo
        self._sizes = prompt.each
        self._prompts = [0] * len(prompt.each)  # as the worker has counted them
        self._cached_of = [0] * len(prompt.each)
        self._cached_unknown = set(range(len(prompt.each)))  # the prompts for which the worker has not said
        self._choices = [_Choice(-size.bytes * request.echo) for size in prompt.each for _ in range(request.n)]
        self._prompt_likely, self._prompt_at_most, self._cached = prompt.likely, prompt.at_most, 0
        self._counted = self._likely = self._at_most = self._waived = 0
        self._reasoning = 0.0
        self._has_prompt_total = self.ran_over_budget = False

    @property
    def likely(self) -> Tokens:
        """What is charged if no better count follows."""
        return Tokens(self._prompt_likely, self._likely - self._waived, self._cached)

    @property
    def at_most(self) -> Tokens:
        return Tokens(self._prompt_at_most, self._at_most, self._cached)

    @property
    def reasoning_tokens(self) -> int:
        return min(round(self._reasoning), self._likely - self._waived) if self._reasoning else 0

    @property
    def is_estimate(self) -> bool:
        return self.lacks_prompt_counts or self._waived > 0 or self._likely != self._counted

    @property
    def lacks_prompt_counts(self) -> bool:
        return not self._has_prompt_total and 0 in self._prompts

    @property
    def knows_cached(self) -> bool:
        return not self._cached_unknown

    @property
    def best_prompt_count(self) -> int:
        """The stream's own counts where it had them, and else the best that has been learned since."""
        return sum(counted or size.likely for counted, size in zip(self._prompts, self._sizes, strict=True))

    def maybe_cached(self, shares: Sequence[float]) -> int:
        """The prompt tokens that may have been cached: each one's share, for prompts with no cached count yet."""
        return sum(int(shares[at] * (self._prompts[at] or self._sizes[at].likely)) for at in self._cached_unknown)

    def add(self, index: int, event: StreamEvent, *, has_ended: bool) -> bool:
        """Count in an event of one choice. Returns False, with only its prompt counted, if it runs past a length."""
        choice, count, prompt_index = self._choices[index], event.tokens, index // self._n
        context, asked, told, budget = self._lengths
        if count and count.prompt and (count.prompt < context or self._may_overflow(index, count.prompt)):
            if count.prompt > self._prompts[prompt_index] or count.cached > self._cached_of[prompt_index]:
                self._count_prompt(prompt_index, count)
            if event.states_cached:
                self._cached_unknown.discard(prompt_index)
        if event.size:
            if choice.has_begun or not self._echo:  # an echoed prompt comes first, and is no output
                choice.bytes, choice.chunks = choice.bytes + event.size, choice.chunks + 1
            choice.has_begun = True
        if count is None or not _is_credible(count.completion, choice, context, told):
            event.tokens = None
            chunks, size = choice.uncounted_chunks + bool(event.size), choice.uncounted_bytes + event.size
            counted = choice.counted
            likely = max(counted, min(counted + max(chunks, size // TYPICAL_BYTES_A_TOKEN), told))
            at_most = max(likely, min(counted + size, told))
        else:
            chunks = size = 0
            counted = likely = at_most = count.completion
        # A count that follows a choice's end is of tokens that have been passed on already.
        # Only what is certain can show that the context is full: each chunk held at least one token.
        is_full = self._prompts[prompt_index] + counted + chunks > context
        is_endless = choice.bytes > MAX_BYTES_A_TOKEN * told
        if (likely > asked or is_full or is_endless) and not has_ended:
            return False

        has_reasoned = event.reasoning or event.reasoning_tokens or choice.reasoning
        reasoning = _reasoning_after(choice, event, likely) if has_reasoned else 0
        if event.reasoning and budget is not None and round(reasoning) > budget:
            self.ran_over_budget = True
            return False
        choice.in_last_chunk = counted - choice.counted if not choice.uncounted_chunks else 0
        self._counted += counted - choice.counted
        self._likely += likely - choice.likely
        self._at_most += at_most - choice.at_most
        self._reasoning += reasoning - choice.reasoning
        choice.counted, choice.likely, choice.at_most, choice.reasoning = counted, likely, at_most, reasoning
        choice.uncounted_chunks, choice.uncounted_bytes = chunks, size
        return True

    def may_have_run_out(self, index: int) -> bool:
        """Whether a choice may have used all the tokens that its worker would give it."""
        return self._choices[index].at_most >= self._room(index)

    def has_likely_run_out(self, index: int) -> bool:
        return self._choices[index].likely >= self._room(index)

    def waive(self, index: int, share: float) -> None:
        """Leave unbilled the share of a choice's last chunk that follows a stop string: speculation ran past it."""
        choice = self._choices[index]
        self._waived += max(0, min(int(share * choice.in_last_chunk), choice.in_last_chunk - 1))
        # A count that would have come at the end now never will. Each chunk held a token, and no more is certain.
        self._waived += max(0, choice.likely - choice.counted - choice.uncounted_chunks)

    def total(self, count: Tokens, event: StreamEvent) -> None:
        """Take the worker's sum over several choices, once all have ended."""
        context = self._lengths.context
        if max(1, sum(self._prompts)) <= count.prompt <= context * len(self._prompts):
            self._prompt_likely = self._prompt_at_most = count.prompt
            self._cached, self._has_prompt_total = max(self._cached, count.cached), True
            if event.states_cached:
                self._cached_unknown.clear()
        summed, choices = _Choice(0), len(self._choices)
        for choice in self._choices:
            summed.counted += choice.counted
            summed.bytes += choice.bytes
            summed.chunks += choice.chunks
        if _is_credible(count.completion, summed, context * choices, self._lengths.told * choices):
            self._reasoning = event.reasoning_tokens or self._reasoning * count.completion / max(1, self._likely)
            self._counted = self._likely = self._at_most = count.completion

    def _room(self, index: int) -> int:
        prompt = self._prompts[index // self._n] or self._sizes[index // self._n].likely
        return min(self._lengths.told, self._lengths.context - prompt)

    def _may_overflow(self, index: int, tokens: int) -> bool:
        """Whether a prompt has the bytes for this many tokens. Only then is it refused as too long."""
        return tokens <= self._sizes[index // self._n].bytes + MAX_TEMPLATE_TOKENS

    def _count_prompt(self, index: int, count: Tokens) -> None:
        earlier = self._prompts[index]
        if count.prompt > earlier:
            check_fits(count.prompt, self._lengths.context)
            self._prompt_likely += count.prompt - (earlier or self._sizes[index].likely)
            self._prompt_at_most += count.prompt - (earlier or self._sizes[index].at_most)
            self._prompts[index] = count.prompt
        # A prompt's later choices may find more of it cached. One choice's figure may have been passed on, and stands.
        if count.cached > self._cached_of[index] and (self._n > 1 or not self._cached_of[index]):
            self._cached_of[index] = count.cached
            self._cached = max(self._cached, sum(self._cached_of))


def _is_credible(count: int, sent: _Choice, context: int, told: int) -> bool:
    """Whether a worker's count of output tokens fits what has been sent."""
    return (
        sent.counted <= count <= context
        and (count <= told or count <= sent.bytes)  # past its limit, each token needs a byte
        and sent.bytes <= MAX_BYTES_A_TOKEN * count
        and sent.chunks <= MAX_CHUNKS_A_TOKEN * count
    )


def _reasoning_after(choice: _Choice, event: StreamEvent, likely: int) -> float:
    """A choice's reasoning tokens after an event: the worker's figure, or else reasoning's share of the bytes."""
    if event.reasoning_tokens:
        return event.reasoning_tokens
    if event.reasoning:
        return choice.reasoning + (likely - choice.likely) * len(event.reasoning.encode()) / event.size
    if event.tokens and choice.uncounted_chunks:
        return choice.reasoning * likely / max(1, choice.likely)
    return choice.reasoning
