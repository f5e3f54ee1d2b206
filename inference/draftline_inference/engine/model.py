"""Loading a target with its tokenizer and drafter. Every cheap check comes before the weights are read."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from llguidance import LLTokenizer

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.card import fingerprint, read_card
from draftline_inference.checkpoints.config import read_drafter_config, read_target_config, unsupported_drafter
from draftline_inference.checkpoints.weights import Weights, read_mask_embedding
from draftline_inference.core.defaults import SHIPPED_DRAFTER, Precision
from draftline_inference.core.errors import InferenceError
from draftline_inference.engine import sizing
from draftline_inference.engine.drafting import Drafter
from draftline_inference.kernels.dispatch import pick_device
from draftline_inference.kernels.memory import return_freed_memory
from draftline_inference.networks.target import Target
from draftline_inference.text.token_table import build_token_table
from draftline_inference.text.tokenizer import Tokenizer

NO_DRAFTER = "none"
_UNSUPPORTED_TENSORS = ("attention_sink_bias", "d2t", "mask_hidden")


@dataclass(frozen=True)
class Model:
    target: Target
    tokenizer: Tokenizer
    drafter: Drafter | None
    drafter_name: str | None = None
    cache_tokens: int | None = None  # by default, one context's worth

    @property
    def context_length(self) -> int:
        own = self.target.config.max_position_embeddings
        return min(own, self.cache_tokens or own)

    @cached_property
    def token_table(self) -> LLTokenizer:
        """Built on first use: only grammars and thinking budgets need it."""
        return build_token_table(self.tokenizer, self.target.config.vocab_size)


def load_model(
    source: str,
    drafter_source: str | None = None,
    device_name: str = "auto",
    precision: Precision = "auto",
    cache_tokens: int | None = None,
) -> Model:
    """Load a target and its drafter. With none named, the shipped one serves its own target, and others go without."""
    device = pick_device(device_name)
    folder = hub.find_target(source)
    drafter_folder = choose_drafter(drafter_source, source, folder)
    tokenizer = Tokenizer(folder)
    cache_tokens = sizing.cache_tokens(folder, drafter_folder, device, precision, cache_tokens)
    target = Target(folder, device, precision)
    drafter = Drafter(drafter_folder, target) if drafter_folder else None
    return_freed_memory()  # packing the weights leaves their unpacked copies behind
    name = SHIPPED_DRAFTER.name if drafter_folder == SHIPPED_DRAFTER else drafter_source
    return Model(target, tokenizer, drafter, name if drafter else None, cache_tokens)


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
