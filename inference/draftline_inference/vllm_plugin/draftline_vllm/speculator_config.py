"""The configuration of our speculator. Every process of vLLM loads it, so it must not import the speculator."""

from typing import Any

from vllm.v1.worker.gpu.spec_decode.dflash2.config import DFlash2SpeculatorConfig


class CopyingConfig(DFlash2SpeculatorConfig):  # type: ignore[misc]
    speculator_class = f"{__package__}.speculator.CopyingSpeculator"
    prefer_dense_token_history = True  # each step searches it

    def pcp_unsupported_reason(self, parallel_config: Any) -> Any:
        """DFlash2's own answer. vLLM would refuse prefill context parallelism to any subclass."""
        return DFlash2SpeculatorConfig(self.spec_config).pcp_unsupported_reason(parallel_config)
