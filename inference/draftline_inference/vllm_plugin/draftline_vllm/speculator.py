"""vLLM's DFlash2 speculator, with copy drafts beside the drafter's. vLLM verifies both kinds in the same way."""

from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.model_executor.models.qwen3_dflash2 import DFlash2Qwen3ForCausalLM
from vllm.v1.worker.gpu.spec_decode.dflash2.speculator import DFlash2Speculator

from .copy_drafts import CopyDrafts
from .speculator_config import CopyingConfig


class CopyingDFlash2Qwen3ForCausalLM(DFlash2Qwen3ForCausalLM):  # type: ignore[misc]
    speculator_config_class = CopyingConfig


class CopyingSpeculator(DFlash2Speculator):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, device: torch.device, req_states: Any) -> None:
        super().__init__(vllm_config, device)
        self._requests = req_states
        self._copy_drafts = CopyDrafts(req_states.max_num_reqs, device)
        speculation = vllm_config.speculative_config
        self._may_copy = (
            # A sampled draft is verified against the drafter's probabilities, so a copy would bend the distribution.
            speculation.draft_sample_method == "greedy"
            and not speculation.enable_adaptive_verification  # it cuts a draft by the drafter's confidence
            and vllm_config.parallel_config.prefill_context_parallel_size == 1  # vLLM allows it no custom speculator
        )

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        super().add_request(req_index, new_req_data)
        self._copy_drafts.forget(req_index)

    def propose(
        self,
        input_batch: Any,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: torch.Tensor,
        aux_hidden_states: Any,
        num_sampled: torch.Tensor,  # [requests]
        *others: Any,
        **options: Any,
    ) -> torch.Tensor:  # [requests, draft]
        # The drafter runs at every step, because that also stores the context of its later drafts.
        drafts: torch.Tensor = super().propose(
            input_batch, attn_metadata, slot_mappings, last_hidden_states, aux_hidden_states, num_sampled,
            *others, **options,
        )  # fmt: skip
        if not self._may_copy or options.get("dummy_run") or options.get("num_speculative_tokens") == 0:
            return drafts
        slots = input_batch.idx_mapping.long()
        longest = int(input_batch.seq_lens_cpu_upper_bound[: len(slots)].max()) + 1  # with the token just sampled
        texts = self._requests.all_token_ids.gpu[slots, :longest]
        # A request that sampled nothing is still reading its prompt.
        lengths = torch.where(num_sampled > 0, self._requests.total_len.gpu[slots], 0).clamp(max=texts.shape[1])
        return self._copy_drafts.choose(slots, texts, lengths.long(), drafts)
