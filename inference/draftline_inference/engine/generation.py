"""One request while it is being answered: its tokens, its text, and the rules that end it. No tensors."""

from collections.abc import Sequence

from draftline_inference.engine.pages import extend_digests
from draftline_inference.engine.request import FinishReason, Request, SpeculationStats, StepOutput, TokenLogprob
from draftline_inference.engine.sampling import Draft, Sampler
from draftline_inference.text.markup import Parts
from draftline_inference.text.stream import TextStream


class Generation:
    def __init__(
        self,
        request: Request,
        sampler: Sampler,
        text: TextStream,
        *,
        end_tokens: frozenset[int],
        context_length: int,
        block_size: int,  # 1 without a drafter
        most_copied: int = 0,  # in one step
    ) -> None:
        self.request = request
        self.caller, self.is_background = request.caller, request.is_background
        self.arrival = 0
        self.was_interrupted = False  # a pass of its prompt has given way to another request
        self.is_choosing = False  # its grammar is still at work on its last pass, so it sits this one out
        # Its last pass as an answer, which foretells what the next will cost.
        self.last_pass, self.last_rows, self.last_sampling_seconds = 0, 1, 0.0
        self.sampling_seconds_a_token = 0.0
        self.prompt_logprobs: list[TokenLogprob] = []
        self.tokens = list(request.prompt)
        self.computed = 0  # how many of them are in the cache
        self.pages: list[int] = []
        self.published = 0  # how many of those others may share
        self.cached_tokens: int | None = None  # of its prompt, when it first ran
        self._digests: list[bytes] = []
        self.sampler = sampler
        self.block_size = block_size
        self.most_drafts = max(block_size - 1, most_copied)
        # Relaxed drafts are kept far more often than predicted, and their source and length would shape the text.
        self.is_relaxed = bool(request.sampling.relaxed_top_k)
        self._prompt_length = len(request.prompt)
        room = context_length - self._prompt_length
        self._max_tokens = room if request.max_tokens is None else min(request.max_tokens, room)
        if not request.prompt or room < 1:
            raise ValueError("a request needs a prompt, and room for one token after it")
        self._text = text
        self._end_tokens = end_tokens
        self._speculation = SpeculationStats((0,) * block_size)

    @property
    def answer(self) -> list[int]:
        return self.tokens[self._prompt_length :]

    @property
    def generated(self) -> int:
        return len(self.tokens) - self._prompt_length

    @property
    def uncomputed(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def max_positions(self) -> int:
        """The most positions that it can have written before it is scheduled again."""
        return min(len(self.tokens) + self.most_drafts, self._prompt_length + max(1, self._max_tokens))

    @property
    def is_scoring(self) -> bool:
        return self.request.prompt_logprobs is not None and not self.generated

    @property
    def skippable(self) -> int:
        """How many tokens may come from the prefix cache. Any token whose logits are needed must be computed."""
        return len(self.prompt_logprobs) if self.is_scoring else len(self.tokens) - 1

    @property
    def digests(self) -> list[bytes]:
        # Pages that were written without the drafter lack its state.
        extend_digests(self._digests, self.tokens, f"{self.block_size} {self.request.cache_salt}".encode())
        return self._digests

    @property
    def drafts_wanted(self) -> int:
        """The most drafts to verify now: none during prefill, and with room for a last token of the target's own."""
        if self.uncomputed > 1 or self.generated == 0:
            return 0
        return min(self.most_drafts, self._max_tokens - self.generated - 1)

    def extend(self, tokens: Sequence[int], draft: Draft) -> StepOutput:
        """Append one pass's tokens, up to the one that ends the answer."""
        if self._max_tokens == 0:
            return StepOutput("", 0, "length", self._speculation, cached_tokens=self.cached_tokens or 0)
        before, parts, accepted_text = self.generated, Parts(), ""
        finish_reason: FinishReason | None = None
        for token in tokens:
            self.tokens.append(token)
            accepted_text = parts.content
            if token not in self._end_tokens:
                parts += self._text.push(token)
            if token in self._end_tokens or self._text.stopped:
                finish_reason = "stop"
            elif self.generated == self._max_tokens:
                finish_reason = "length"
            if finish_reason:
                parts += self._text.finish(is_cut=finish_reason == "length")
                finish_reason = "stop" if self._text.stopped else finish_reason  # it may be in what was held back
                break
        if before:  # the first token comes from reading the prompt, not from verifying
            self._speculation = self._speculation.after(draft.proposer, len(draft.tokens), self.generated - before - 1)
        return StepOutput(
            parts.content,
            self.generated,
            finish_reason,
            self._speculation,
            self._text.stopped,
            cached_tokens=self.cached_tokens or 0,
            accepted_text=accepted_text,
            proposer=draft.proposer,
            reasoning=parts.reasoning,
            calls=parts.calls,
            reasoning_tokens=self._text.reasoning_tokens,
        )
