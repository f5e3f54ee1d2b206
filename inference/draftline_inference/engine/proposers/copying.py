"""Copy drafts: where an answer's last tokens came earlier in its request's text, what followed them there.

The text is the request's prompt, its answer so far and its prediction. No other request's is ever read, since a
draft's acceptance would reveal it.
"""

from collections.abc import Sequence
from itertools import accumulate, cycle, islice, takewhile
from operator import mul

import numpy as np
from numpy.typing import NDArray

from draftline_inference.engine.generation import Generation
from draftline_inference.engine.proposers.proposer import Offer
from draftline_inference.engine.request import ProposerName
from draftline_inference.engine.sampling import certain_draft

MOST_COPIED = 31  # in one step
_END = -1  # it follows the prediction, and matches no token
_SUREST_MATCH = 32  # a longer one is no surer, but it tells a repeated block from its twin
# After a match of n tokens, the next differs about `_MISSES / n` of the time. That holds for the default model's
# greedy answers. Prose misses more often and code less, so each answer scales the rate by its own misses so far.
_MISSES = 0.75
_LEAST_COUNTED_MATCH = 3  # shorter ones are mostly chance, whatever the kind of text
_PRIOR_MISSES = 1.5
_DECAY = 0.98  # of an answer's record, with each token
_PREDICTED_MATCH = 8  # the start of a prediction counts as a match of this length


class Matcher:
    """How far back each place in one request's text matches the end of it."""

    def __init__(self, prediction: Sequence[int], prompt: Sequence[int]) -> None:
        self._prompt_start = len(prediction) + 1
        self._text = np.concatenate([np.array(prediction, np.int32), [_END], prompt], dtype=np.int32)
        self._size = len(self._text)
        self._matches = np.zeros(self._size + 1, np.int32)  # of the tokens before each place
        self._matches[0] = _PREDICTED_MATCH if prediction else 0
        self._places = np.flatnonzero(self._matches[:1])  # those where that is not zero
        self._missed = self._expected = 0.0

    def follow(self, tokens: Sequence[int]) -> None:
        """Take in what the answer has gained. `tokens` is the prompt and all of the answer."""
        for token in tokens[self._size - self._prompt_start :]:
            size, (place, length, _) = self._size, self._best()
            if length >= _LEAST_COUNTED_MATCH:  # whether or not this copy was drafted, it shows how well copies do
                self._missed = _DECAY * self._missed + bool(self._text[place] != token)
                self._expected = _DECAY * self._expected + _MISSES / min(length, _SUREST_MATCH)
            if size == len(self._text):
                self._text, self._matches = np.pad(self._text, (0, size)), np.pad(self._matches, (0, size))
            same = np.flatnonzero(self._text[:size] == token)
            longer = self._matches[same] + 1
            self._matches[self._places] = 0
            self._matches[same + 1] = longer
            self._places, self._text[size], self._size = same + 1, token, size + 1

    def offer(self, most: int) -> Offer | None:
        place, length, equals = self._best()
        # A copy that reaches the end of the text goes round again, as a list or a loop does.
        following = cycle(self._text[place : min(place + most, self._size)].tolist())
        if not (length and (tokens := list(takewhile(_END.__ne__, islice(following, most))))):
            return None
        scale = (self._missed + _PRIOR_MISSES) / (self._expected + _PRIOR_MISSES)
        matches = (min(length + offset, _SUREST_MATCH) for offset in range(len(tokens)))
        hits = [1 - min(0.9, _MISSES / each * (scale if each >= _LEAST_COUNTED_MATCH else 1)) for each in matches]
        if (self._text[equals] != tokens[0]).any():
            hits[0] /= 2  # another match as long goes on differently
        proposer: ProposerName = "prediction" if place < self._prompt_start else "copy"
        return Offer(list(accumulate(hits, mul)), lambda count: certain_draft(tokens[:count], proposer))

    def _best(self) -> tuple[int, int, NDArray[np.intp]]:
        """The place after the longest match, its length, and all places that match as far.

        Among those, the prediction's first wins, and otherwise the latest.
        """
        if not len(matches := self._matches[self._places]):
            return 0, 0, self._places
        places = self._places[matches == (length := int(matches.max()))]
        return int(places[0] if places[0] < self._prompt_start - 1 else places[-1]), length, places


class CopyProposer:
    def __init__(self) -> None:
        self._matchers: dict[Generation, Matcher] = {}

    def offers(self, generations: Sequence[Generation]) -> dict[Generation, Offer]:
        for each in generations:
            if each not in self._matchers:
                self._matchers[each] = Matcher(each.request.prediction, each.request.prompt)
            self._matchers[each].follow(each.tokens)
        return {each: offer for each in generations if (offer := self._matchers[each].offer(each.drafts_wanted))}

    def forget(self, generation: Generation) -> None:
        self._matchers.pop(generation, None)
