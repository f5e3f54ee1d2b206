"""The runner for a CPU. A pass is one call into our kernels, and each request samples in NumPy."""

from collections.abc import Sequence

from torch import Tensor

from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.request import SamplingParams
from draftline_inference.engine.runners.runner import Choose, Runner, Work, choose_on_cpu
from draftline_inference.engine.sampling import Sampler


class CpuRunner(Runner):
    prompt_tokens = 128
    timed_rows = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 24, 48)  # the cost steps up with each tile of the kernels

    def new_sampler(self, sampling: SamplingParams, processors: LogitsProcessors | None) -> Sampler:
        return Sampler(sampling, self._target.config.vocab_size, self._rng, processors)

    def _sample(self, batch: Sequence[Work], logits: Tensor, by_request: Sequence[Tensor]) -> list[Choose]:
        return list(map(choose_on_cpu, batch, by_request))
