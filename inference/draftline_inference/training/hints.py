"""A second loss that tells a few attention heads where to look.

Answers copy a great deal from their prompts, but a network takes long to discover copying, because where to look and
what to fetch are each useless without the other. The answer shows where to look, so that half is taught directly.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from draftline_inference.networks import rotary
from draftline_inference.networks.config import DrafterConfig
from draftline_inference.networks.drafter import Context, DrafterNetwork

_MATCHED_TOKENS = 3


@contextmanager
def recorded_queries(network: DrafterNetwork) -> Iterator[list[Tensor]]:
    """Each layer's queries before their rotation, [rows, heads, head_dim]."""
    queries: list[Tensor] = []
    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if name.endswith("q_norm"):
                hooks.enter_context(module.register_forward_hook(lambda _module, _rows, out: queries.append(out)))
        yield queries


def misdirection(
    config: DrafterConfig, queries: Sequence[Tensor], contexts: Sequence[Context], texts: Sequence[Tensor]
) -> Tensor:
    """For each guess, [blocks, block - 1], minus the log of the attention that the hinted heads pay where they should.

    In each layer the first head should find an earlier copy of the token to be guessed. In the first layer the last
    head should read the newest position, where the target was already planning what comes next.
    """
    device = queries[0].device
    offsets = torch.arange(1, config.dflash.block_size, device=device)
    radians = rotary.frequencies(config).to(device)
    counts = [len(context.anchors) for context in contexts]
    in_blocks = [torch.unflatten(layer, 0, (-1, config.dflash.block_size)) for layer in queries]
    guessing = [layer[:, 1:, [0, -1]].split_with_sizes(counts) for layer in in_blocks]
    losses = []
    for context, text, *own in zip(contexts, texts, *guessing, strict=True):
        anchors = context.anchors[:, None, None]
        past = torch.arange(context.layers[0][0].shape[2], device=device)
        guesses = anchors[:, 0] + offsets
        rotation = rotary.rotation(guesses, radians, queries[0].dtype)
        copies = _same_run(text.to(device))[guesses.clamp_max(len(text) - 1), : len(past)] & (past < anchors)
        loss = torch.zeros_like(guesses, dtype=queries[0].dtype)
        for layer, (layer_queries, (keys, _)) in enumerate(zip(own, context.layers, strict=True)):
            first, last = rotary.rotate(layer_queries, rotation).unbind(2)
            loss = loss + _missed(first, keys[0, 0], past < anchors, copies)
            if layer == 0:
                loss = loss + _missed(last, keys[0, -1], past < anchors, past == anchors - 1)
        losses.append(loss)
    return torch.cat(losses)


def _same_run(text: Tensor) -> Tensor:
    """[positions, positions]: whether the same few tokens end at both."""
    same = text[:, None] == text
    return torch.stack([same.roll((back, back), (0, 1)) for back in range(_MATCHED_TOKENS)]).all(0)


def _missed(queries: Tensor, keys: Tensor, visible: Tensor, wanted: Tensor) -> Tensor:
    scores: Tensor = (queries @ keys.T * keys.shape[-1] ** -0.5).masked_fill(~visible, -1e4)
    return (scores.logsumexp(-1) - scores.masked_fill(~wanted, -1e4).logsumexp(-1)) * wanted.any(-1)
