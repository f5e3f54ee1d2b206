"""Loading a target with its tokenizer and drafter. Every cheap check, memory included, comes before the weights."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import torch
from llguidance import LLTokenizer

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.card import fingerprint, read_card
from draftline_inference.checkpoints.config import read_drafter_config, read_target_config, unsupported_drafter
from draftline_inference.checkpoints.weights import Weights, read_mask_embedding
from draftline_inference.core.defaults import SHIPPED_DRAFTER, Precision
from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.runners.cpu import CpuRunner
from draftline_inference.engine.runners.cuda import CudaRunner
from draftline_inference.engine.runners.runner import Runner
from draftline_inference.kernels import dispatch, memory
from draftline_inference.kernels.dispatch import pick_device
from draftline_inference.kernels.memory import return_freed_memory
from draftline_inference.networks import native_drafter
from draftline_inference.networks.cache import PAGE_TOKENS, bytes_a_token, pages_for
from draftline_inference.networks.drafting import Drafter
from draftline_inference.networks.target import Target
from draftline_inference.networks.torch_drafter import TorchDrafter
from draftline_inference.text.token_table import build_token_table
from draftline_inference.text.tokenizer import Tokenizer

NO_DRAFTER = "none"
_UNSUPPORTED_TENSORS = ("attention_sink_bias", "d2t", "mask_hidden")
LEAST_CONTEXT = 1024
# Of what the weights leave. A CPU's memory is shared with other programs.
_CACHE_SHARE = {"cuda": 0.8, "cpu": 0.25, "mps": 0.25}
_HEADROOM = 1 / 8  # of a context: what the longest request leaves to the others
_WORKING_BYTES = 256 << 20


@dataclass(frozen=True)
class LoadedModel:
    target: Target
    tokenizer: Tokenizer
    drafter: Drafter | None
    drafter_name: str | None = None
    cache_tokens: int | None = None  # by default, one context's worth
    runner: type[Runner] = CpuRunner

    @property
    def context_length(self) -> int:
        own = self.target.config.max_position_embeddings
        return min(own, self.cache_tokens or own)

    @property
    def vocab_size(self) -> int:
        return self.target.config.vocab_size

    @cached_property
    def token_table(self) -> LLTokenizer:
        """The token table for llguidance, built on first use: only grammars and thinking budgets need it."""
        return build_token_table(self.tokenizer, self.vocab_size)


def load_model(
    source: str,
    drafter_source: str | None = None,
    device_name: str = "auto",
    precision: Precision = "auto",
    cache_tokens: int | None = None,
) -> LoadedModel:
    """Load a target and its drafter. With none named, the shipped one serves its own target, and others go without."""
    device = pick_device(device_name)
    folder = hub.find_target(source)
    drafter_folder = choose_drafter(drafter_source, source, folder)
    tokenizer = Tokenizer(folder)
    cache_tokens = _cache_size(folder, drafter_folder, device, precision, cache_tokens)
    target = Target(folder, device, precision)
    drafter = load_drafter(drafter_folder, target) if drafter_folder else None
    return_freed_memory()  # packing the weights leaves their unpacked copies behind
    name = SHIPPED_DRAFTER.name if drafter_folder == SHIPPED_DRAFTER else drafter_source
    runner = CudaRunner if device.type == "cuda" else CpuRunner
    return LoadedModel(target, tokenizer, drafter, name if drafter else None, cache_tokens, runner)


def load_drafter(folder: Path, target: Target, *, selects: bool = True) -> Drafter:
    """Load a drafter. Without `selects`, each position takes its own likeliest token, as in plain DFlash."""
    config = read_drafter_config(folder)
    if not selects:
        config = msgspec.structs.replace(config, dflash=msgspec.structs.replace(config.dflash, selector_rank=0))
    kernels = target.kernels if target.kernels.precision == "float32" else target.kernels.for_drafting()
    kind = native_drafter.NativeDrafter if native_drafter.can_run(config, kernels) else TorchDrafter
    return kind(config, Weights(folder), target, kernels)


def choose_drafter(source: str | None, target_source: str, target_folder: Path) -> Path | None:
    read_target_config(target_folder)
    if source is None:
        return None if _mismatch(SHIPPED_DRAFTER, target_folder) else SHIPPED_DRAFTER
    if source.lower() == NO_DRAFTER:
        return None
    folder = hub.find_drafter(source)
    if reason := _mismatch(folder, target_folder):
        raise InferenceError(
            f"The drafter {source} was made for another target than {target_source}: {reason}. "
            "Name another, or go without. `draftline drafter train` makes a new one."
        )
    _check_tensors(folder, target_folder)
    read_mask_embedding(folder, read_drafter_config(folder))  # so that a bad one is refused before the target loads
    return folder


def _check_tensors(drafter_folder: Path, target_folder: Path) -> None:
    """Refuses tensors that would go unread. A mere copy of the target's embedding or head changes nothing."""
    weights, config = Weights(drafter_folder), read_target_config(target_folder)
    embedding, shape = "model.embed_tokens.weight", (config.vocab_size, config.hidden_size)
    tables = {"embed_tokens": embedding, "lm_head": embedding if config.tie_word_embeddings else "lm_head.weight"}
    for name in weights.names:
        if any(part in name for part in _UNSUPPORTED_TENSORS):
            raise unsupported_drafter(drafter_folder, f"the tensor {name}")
        for theirs in (table for part, table in tables.items() if part in name):
            own = weights.read(name, *shape)
            if not torch.equal(own, Weights(target_folder).read(theirs, *shape).to(own.dtype)):
                raise unsupported_drafter(drafter_folder, f"its own {name}")


def _mismatch(drafter_folder: Path, target_folder: Path) -> str | None:
    drafter, target = read_drafter_config(drafter_folder), read_target_config(target_folder)
    for what, expected, found in (
        ("hidden size", drafter.hidden_size, target.hidden_size),
        ("vocabulary size", drafter.vocab_size, target.vocab_size),
        ("layer count", drafter.num_target_layers, target.num_hidden_layers),
    ):
        if expected != found:
            return f"it expects a {what} of {expected}, not {found}"
    taps = drafter.dflash.target_layer_ids
    if not taps or not all(0 <= tap < target.num_hidden_layers for tap in taps):
        return f"it reads layers {list(taps)} of {target.num_hidden_layers}"
    if not 0 <= drafter.dflash.mask_token_id < target.vocab_size:
        return "its mask token is outside the vocabulary"
    card = read_card(drafter_folder)
    if card and card.target_fingerprint != fingerprint(target_folder):
        return f"its card.json names {card.target}, whose weights differ"
    return None


def _cache_size(
    target: Path, drafter: Path | None, device: torch.device, precision: Precision, asked: int | None
) -> int:
    """The KV cache's size in tokens: by default a little more than one context, or as much of that as fits."""
    config, weights = read_target_config(target), Weights(target)
    stored = weights.dtype_of("model.embed_tokens.weight")
    chosen = dispatch.choose(device, precision, stored)
    a_token = bytes_a_token(config, chosen.dtype)
    tables = config.vocab_size * config.hidden_size * stored.itemsize * (1 if config.tie_word_embeddings else 2)
    needed = _WORKING_BYTES + tables + weights.parameters * chosen.bytes_a_weight(stored)
    if drafter:
        a_token += bytes_a_token(read_drafter_config(drafter), chosen.dtype)
        needed += Weights(drafter).parameters * 4  # it is loaded in float32, and packed afterwards
    free, least = memory.free_bytes(device), asked or min(LEAST_CONTEXT, config.max_position_embeddings)
    if (total := needed + least * a_token) > free:
        remedy = "a smaller --cache-tokens" if needed < free and asked else "a smaller model or --precision"
        raise InferenceError(
            f"This model needs about {total / 1e9:.1f} GB with a cache of {least:,} tokens, but the {device} has "
            f"{free / 1e9:.1f} GB free. Choose {remedy}."
        )
    fitting = int((free - needed) * _CACHE_SHARE[device.type]) // a_token
    wanted = int(config.max_position_embeddings * (1 + _HEADROOM))
    return pages_for(asked or max(least, min(fitting, wanted))) * PAGE_TOKENS
