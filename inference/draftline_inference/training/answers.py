"""The target's own greedy answers to many prompts at once, with everything that a drafter learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.networks.cache import KVCache
from draftline_inference.networks.target import Target

TEACHER_CHOICES = 8


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Tensor  # [prompt + answer]
    features: Tensor  # [prompt + answer - 1, taps * hidden]: the target never reads the last token
    choices: Tensor  # [answer, TEACHER_CHOICES]: the target's likeliest tokens at each position of the answer
    choice_logits: Tensor  # [answer, TEACHER_CHOICES]

    @property
    def answer_length(self) -> int:
        return len(self.choices)

    @property
    def prompt_length(self) -> int:
        return len(self.tokens) - len(self.choices)


class _LockstepAttention:
    """One new token for each unfinished answer. Prompts are padded on the left, so all write to the same column."""

    def __init__(self, target: Target, lengths: list[int], max_tokens: int) -> None:
        config, device = target.config, target.device
        self._column = max(lengths)
        self._padding = self._column - torch.tensor(lengths, device=device)
        room = self._column + max_tokens
        shape = config.num_hidden_layers, len(lengths), 2 * config.num_key_value_heads, room, config.head_size
        self._stored = torch.zeros(shape, device=device, dtype=target.dtype)
        self._visible = (torch.arange(room, device=device) >= self._padding[:, None])[:, None, None]
        self._end = self._column
        self._live = torch.arange(len(lengths), device=device)
        self.positions = self._column - self._padding

    def adopt(self, row: int, cache: KVCache) -> None:
        for layer, stored in enumerate(cache.layers):
            self._stored[layer, row, :, self._column - cache.length : self._column] = stored[0, :, : cache.length]

    def advance(self, live: Tensor) -> None:
        self._live = live
        self.positions = self._end - self._padding[live]
        self._end += 1

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        stored = self._stored[layer, :, :, : self._end]
        stored[self._live, :, -1] = keys_values
        keys, values = stored.chunk(2, 1)
        every = queries.new_zeros(len(stored), *queries.shape[1:]).index_copy_(0, self._live, queries)
        grouped = torch.unflatten(every, 1, (keys.shape[1], -1))
        mixed = functional.scaled_dot_product_attention(grouped, keys, values, self._visible[..., : self._end])
        return mixed[self._live].flatten(1)


@torch.no_grad()
def answer(
    target: Target, prompts: Sequence[list[int]], taps: Sequence[int], max_tokens: int, end_tokens: frozenset[int]
) -> list[Example]:
    attention = _LockstepAttention(target, [len(prompt) for prompt in prompts], max_tokens)
    hidden, features = _read_prompts(target, prompts, taps, attention)
    choices: list[list[Tensor]] = [[] for _ in prompts]
    logits: list[list[Tensor]] = [[] for _ in prompts]
    ends = torch.tensor(sorted(end_tokens), dtype=torch.long, device=target.device)
    live = torch.arange(len(prompts), device=target.device)
    for produced in range(1, max_tokens + 1):
        best = target.head(hidden).topk(TEACHER_CHOICES)
        for row, own_choices, own_logits in zip(live.tolist(), best.indices.cpu(), best.values.cpu(), strict=True):
            choices[row].append(own_choices)
            logits[row].append(own_logits)
        unfinished = ~torch.isin(best.indices[:, 0], ends)
        live = live[unfinished]
        if produced == max_tokens or len(live) == 0:
            break
        attention.advance(live)
        reading = target.forward(best.indices[unfinished, 0], attention, taps)
        hidden = reading.hidden
        for row, own_features in zip(live.tolist(), _compact(reading.features)[:, None], strict=True):
            features[row].append(own_features)
    return [
        Example(
            tokens=torch.cat([torch.tensor(prompt), torch.stack(choices[row])[:, 0]]),
            features=torch.cat(features[row]),
            choices=torch.stack(choices[row]),
            choice_logits=torch.stack(logits[row]).float(),
        )
        for row, prompt in enumerate(prompts)
    ]


def _read_prompts(
    target: Target, prompts: Sequence[list[int]], taps: Sequence[int], attention: _LockstepAttention
) -> tuple[Tensor, list[list[Tensor]]]:
    """Each prompt's last hidden state and its features. What all prompts start with is read once."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    cache = target.new_cache()
    opening = [_compact(target.read([shared], [cache], taps).features)] if shared else []
    hidden, features = [], []
    for row, prompt in enumerate(prompts):
        cache.length = len(shared)
        reading = target.read([prompt[len(shared) :]], [cache], taps)
        attention.adopt(row, cache)
        hidden.append(reading.hidden[-1])
        features.append([*opening, _compact(reading.features)])
    return torch.stack(hidden), features


def _compact(features: Tensor) -> Tensor:
    return features.to("cpu", torch.bfloat16)
