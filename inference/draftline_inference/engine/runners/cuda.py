"""The runner for a GPU. A pass's logits stay on the device, and only the chosen tokens come back.

Every sampled request is given a seed. Each row can then be drawn without waiting for the rows before it, and a draft
is accepted if it equals the draw.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from draftline_inference.engine import acceptance
from draftline_inference.engine.acceptance import Vector
from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.request import SamplingParams
from draftline_inference.engine.runners.runner import Choose, Runner, Work, choose_on_cpu
from draftline_inference.engine.sampling import NOT_FINITE, Sampler

Integers = TypeVar("Integers", Tensor, NDArray[np.int64])

_DRAWN_AT_ONCE = 8_000_000  # logits. Each takes about 50 bytes meanwhile
_NOISE_BITS = 52
# SplitMix64's (Steele, Lea and Flood, 2014), as signed numbers, since torch has no arithmetic for unsigned ones.
_STEP, _FIRST, _SECOND = (each - 2**64 for each in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class HashingSampler(Sampler):
    """A sampler whose noise is a hash. The CPU finds that of a few candidates, and the device that of every token."""

    def noise(self, position: int, tokens: NDArray[np.int64] | None = None) -> Vector:
        bits = _hash(np.array(_key(self.sampling, position)), np.arange(self._vocab_size) if tokens is None else tokens)
        exponentials: Vector = -np.log((bits + 0.5) / (1 << _NOISE_BITS))
        return exponentials


class CudaRunner(Runner):
    prompt_tokens = 2048
    timed_rows = (1, 2, 4, 8, 16, 32, 64, 128, 256)

    def new_sampler(self, sampling: SamplingParams, processors: LogitsProcessors | None) -> Sampler:
        seeded = replace(sampling, seed=int(self._rng.integers(2**63))) if sampling.seed is None else sampling
        return HashingSampler(seeded, self._target.config.vocab_size, self._rng, processors)

    def _sample(self, batch: Sequence[Work], logits: Tensor, by_request: Sequence[Tensor]) -> list[Choose]:
        greatest, tokens = logits.max(1)
        rows = [(it.sampler, (it.position or 0) + offset) for it in batch for offset in range(len(it.draft.tokens) + 1)]
        drawn = [
            (row, it.sampling, at) for row, (it, at) in enumerate(rows) if it.has_independent_rows and not it.is_greedy
        ]
        at_once = max(1, _DRAWN_AT_ONCE // logits.shape[1])
        for start in range(0, len(drawn), at_once):
            some, samplings, positions = zip(*drawn[start : start + at_once], strict=True)
            places = _to_device(some, logits, torch.int64)
            tokens[places] = draw(logits[places], samplings, positions)
        chosen = iter(tokens.masked_fill_(~greatest.isfinite(), -1).tolist())  # a step's one wait for the device
        choices: list[Choose] = []
        for each, own in zip(batch, by_request, strict=True):
            accept = partial(_accept, each.draft.tokens, [next(chosen) for _ in range(len(own))])
            choices.append(accept if each.sampler.has_independent_rows else choose_on_cpu(each, own))
        return choices


def draw(logits: Tensor, samplings: Sequence[SamplingParams], positions: Sequence[int]) -> Tensor:
    """A token for each row of [rows, vocabulary]. It is the one that `HashingSampler` would draw."""
    size = logits.shape[1]
    settings = [(each.temperature, each.min_p, each.top_p, min(each.top_k or size, size)) for each in samplings]
    temperature, min_p, top_p, top_k = _to_device(settings, logits, torch.float64).T[..., None]
    weights = ((logits.double() - logits.amax(1, keepdim=True)) / temperature).exp_()
    weights.masked_fill_(weights < min_p, 0)  # the likeliest token weighs 1
    if any(each.top_k or each.top_p < 1 for each in samplings):
        ranked, order = logits.sort(descending=True, stable=True)
        kept = weights.gather(1, order).masked_fill_(ranked < ranked.gather(1, top_k.long() - 1), 0)
        so_far = kept.cumsum(1)
        kept[:, 1:].masked_fill_((so_far[:, :-1] >= top_p * so_far[:, -1:]) & (top_p < 1), 0)
        weights.scatter_(1, order, kept)
    keys = _to_device(list(map(_key, samplings, positions)), logits, torch.int64)
    bits = _hash(keys[:, None], torch.arange(size, device=logits.device))
    exponentials = bits.double().add_(0.5).div_(1 << _NOISE_BITS).log_().neg_()
    return torch.argmax(weights.div_(exponentials), 1)


def _accept(drafts: Sequence[int], chosen: Sequence[int]) -> list[int]:
    if (tokens := acceptance.accept_matching(drafts, iter(chosen)))[-1] < 0:
        raise FloatingPointError(NOT_FINITE)
    return tokens


def _to_device(values: Sequence[object], beside: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(beside.device, non_blocking=True)


def _key(sampling: SamplingParams, position: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{sampling.seed} {position}".encode()).digest()[:8], signed=True)


def _hash(keys: Integers, tokens: Integers) -> Integers:
    bits = keys + tokens * _STEP
    bits = (bits ^ _shifted(bits, 30)) * _FIRST
    return _shifted((bits ^ _shifted(bits, 27)) * _SECOND, 64 - _NOISE_BITS)


def _shifted(bits: Integers, count: int) -> Integers:
    return (bits >> count) & ((1 << (64 - count)) - 1)
