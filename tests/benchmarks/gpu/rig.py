"""What the checks share: one target of random weights, in the engine with a drafter and in `transformers`."""

import gc
import platform
import random
from dataclasses import replace
from functools import cached_property

import msgspec
import torch
import transformers
from safetensors.torch import save_file

from draftline_inference.checkpoints.config import drafter_config_json, read_target_config
from draftline_inference.engine.model import load_model
from draftline_inference.engine.runners.cuda import CudaRunner
from draftline_inference.kernels.dispatch import pick_device
from draftline_inference.networks.drafter import DrafterNetwork
from draftline_inference.training.recipe import drafter_config
from tests.benchmarks.gpu import sizes
from tests.inference import tiny


class Rig:
    """Each model is made when a check first asks for it."""

    def __init__(self, device_name, folder, vllm_python, results):
        self.device, self.folder, self.vllm_python, self.results = (
            pick_device(device_name),
            folder,
            vllm_python,
            results,
        )
        self.is_cuda = self.device.type == "cuda"
        self.size = sizes.QWEN3_8B if self.is_cuda else sizes.TINY
        transformers.logging.disable_progress_bar()

    def describe(self):
        return {
            "device": torch.cuda.get_device_name(self.device) if self.is_cuda else self.device.type,
            "size": self.size.name,
            "python": platform.python_version(),
            "torch": torch.__version__,
            "transformers": transformers.__version__,
        }

    @cached_property
    def target_folder(self):
        with self.device:  # a CPU takes minutes to draw eight billion numbers
            return tiny.write_target(self.folder / "target", family="Qwen3", dtype=torch.bfloat16, **self.size.target)

    @cached_property
    def model(self):
        with self.device:
            drafter = write_drafter(self.folder / "drafter", self.target_folder, self.size.drafter, spread=0.02)
        self.release_memory()
        return self.load(self.target_folder, drafter, "bfloat16")

    def load(self, target, drafter, precision):
        return replace(load_model(str(target), str(drafter), str(self.device), precision), runner=CudaRunner)

    @cached_property
    def reference(self):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(self.target_folder, dtype=torch.bfloat16)
        self.release_memory()
        return loaded.to(self.device).requires_grad_(False)

    def reference_logits(self, tokens):  # -> [tokens, vocabulary]
        return self.reference(torch.tensor([tokens], device=self.device), use_cache=False).logits[0].float()

    @cached_property
    def rounding(self):
        """A prompt, its logits in float32, and how far `transformers`' own in bfloat16 are from those."""
        prompt = self.prompt(160)
        rounded = self.reference_logits(prompt)
        try:
            self._cast_reference(torch.float32)
            exact = self.reference_logits(prompt)
        finally:
            self._cast_reference(torch.bfloat16)
        return prompt, exact, rounded - exact

    def _cast_reference(self, dtype):
        for parameter in self.reference.parameters():  # not the buffers: RoPE's frequencies must stay in float32
            parameter.data = parameter.data.to(dtype)
        self.release_memory()

    def prompt(self, length, seed=0):
        vocabulary = read_target_config(self.target_folder).vocab_size
        return random.Random(f"{length} {seed}").choices(range(vocabulary), k=length)

    def synchronize(self):
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)

    def release_memory(self):
        """What torch keeps for reuse would count as taken when the engine sizes its cache."""
        gc.collect()
        torch.cuda.empty_cache()


def write_drafter(folder, target_folder, design, spread):
    """Its layers are as wide as the target's, as a published drafter's are."""
    target = read_target_config(target_folder)
    config = drafter_config(design, target, mask_token=target.vocab_size - 1)
    config = msgspec.structs.replace(config, intermediate_size=target.intermediate_size)
    torch.manual_seed(1)
    weights = {
        name: (torch.randn_like(tensor) * spread + name.endswith("norm.weight")).to("cpu", torch.bfloat16)
        for name, tensor in DrafterNetwork(config).state_dict().items()
    }
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(drafter_config_json(config))
    return folder
