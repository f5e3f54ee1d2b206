"""Makes a seeded request's text independent of the drafter.

Without a drafter, vLLM draws each token with Gumbel noise that depends only on the seed and the position. With one, it
accepts or rejects drafts by other random numbers: the distribution is the same, but the text is not. So this makes the
plain draw for every row that is verified, and masks all other tokens. A draft is then accepted exactly when it is the
token that would have been drawn anyway.
"""

from types import SimpleNamespace
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor


class SeededDraw(LogitsProcessor):  # type: ignore[misc]
    """Makes the seeded draw. It runs after penalties and grammars, on a copy, so `logprobs` stay the target's own."""

    def __init__(self, vllm_config: VllmConfig, req_states: Any) -> None:
        try:
            self._set_up(vllm_config, req_states)
            self._try_one_row(req_states.vocab_size, req_states.device)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the launcher knows the package's name, and gives the remedy
            raise RuntimeError(f"{__package__} does not fit this vLLM's sampler: {error!r}") from error

    def _set_up(self, config: VllmConfig, req_states: Any) -> None:
        # The API server loads this class too, and must not load Triton's kernels.
        from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample
        from vllm.v1.worker.gpu.sample.states import SamplingStates

        self._gumbel_sample = gumbel_sample
        self._uses_fp64 = config.model_config.use_fp64_gumbel
        self._most_rows = 1 + config.speculative_config.num_speculative_tokens  # of one request
        # By request slot. A temperature of 0 marks one that is left alone.
        self._states = SamplingStates(req_states.max_num_reqs, req_states.vocab_size)
        self._has_changed = True

    def _try_one_row(self, vocabulary: int, device: torch.device) -> None:
        """Sample a row, so that a vLLM whose kernels have changed fails as it starts, not at a seeded request."""
        self.add_request(0, SamplingParams(seed=0, temperature=0.5, top_k=2, top_p=0.5, min_p=0.5))
        self.apply_staged_writes()
        first = torch.zeros(1, dtype=torch.int64)
        row = SimpleNamespace(idx_mapping_np=first.numpy(), expanded_idx_mapping=first.to(device), pos=first.to(device))
        self.apply(torch.linspace(0, 1, vocabulary, device=device)[None], row)
        self.add_request(0, SamplingParams())

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        is_seeded = sampling_params.seed is not None and sampling_params.temperature > 0
        if is_seeded:
            self._states.add_request(req_idx, sampling_params)
            self._has_changed = True
        elif self._states.temperature.np[req_idx]:
            self._states.temperature.np[req_idx] = 0
            self._has_changed = True
        return bool(is_seeded)

    def apply_staged_writes(self) -> None:
        if self._has_changed:
            self._states.apply_staged_writes()
            self._has_changed = False

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:  # [rows, vocabulary]
        states, requests = self._states, ctx.idx_mapping_np
        seeded_requests = requests[states.temperature.np[requests] > 0]
        if not len(seeded_requests):
            return logits

        # Only the device knows which rows are whose, and asking it would stall the step. So take as many rows as the
        # seeded requests can have, theirs first, and leave any others among them as they were.
        most = min(len(seeded_requests) * self._most_rows, len(logits) - len(requests) + len(seeded_requests))
        all_slots = ctx.expanded_idx_mapping
        is_seeded, rows = ((states.temperature.gpu[all_slots] > 0) & (all_slots >= 0)).int().topk(most, sorted=False)
        slots, taken = all_slots[rows], logits[rows]

        shaped = taken.clone()
        states.apply_temperature(shaped, slots, seeded_requests)
        states.apply_min_p(shaped, slots, seeded_requests)
        shaped = states.apply_top_k_top_p(shaped, slots, seeded_requests)
        drawn = self._gumbel_sample(
            shaped,
            slots,
            states.temperature.gpu,
            states.seeds.gpu,
            ctx.pos[rows],
            apply_temperature=False,
            is_drafting=False,
            use_fp64=self._uses_fp64,
        )[:, None]

        kept = taken.gather(1, drawn)
        logits[rows] = taken.masked_fill_(is_seeded.bool()[:, None], -torch.inf).scatter_(1, drawn, kept)
        return logits
