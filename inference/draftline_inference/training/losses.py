"""Two parts of the training loss: the head's log-sum-exp, and a hint that tells a few attention heads where to look.

Answers copy a great deal from their prompts, but a network takes long to discover copying, because where to look and
what to fetch are each useless without the other. The answer shows where to look, so that half is taught directly.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.networks import rotary
from draftline_inference.networks.drafter import DrafterNetwork
from draftline_inference.training.attention import Context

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


def attention_hint_loss(
    config: DrafterConfig, queries: Sequence[Tensor], contexts: Sequence[Context], texts: Sequence[Tensor], length: int
) -> Tensor:
    """The hint loss, [blocks, length - 1]: minus the log of the attention that hinted heads pay where they should.

    In each layer the first head should find an earlier copy of the token to be drafted. In the first layer the last
    third of the heads should read the newest position, where the target was already planning what comes next.
    """
    device, dtype = queries[0].device, queries[0].dtype
    readers = list(range(config.num_attention_heads))[-max(1, config.num_attention_heads // 3) :]
    their_keys = [each * config.num_key_value_heads // config.num_attention_heads for each in readers]
    offsets, radians = torch.arange(1, length, device=device), rotary.frequencies(config).to(device)
    counts = [len(context.anchors) for context in contexts]
    draft_queries = [torch.unflatten(layer, 0, (-1, length))[:, 1:].split_with_sizes(counts) for layer in queries]
    losses = []
    for context, text, *own in zip(contexts, texts, *draft_queries, strict=True):
        anchors = context.anchors[:, None, None]
        past = torch.arange(context.layers[0][0].shape[2], device=device)
        drafts, visible = anchors[:, 0] + offsets, past < anchors
        rotation = rotary.rotation(drafts, radians, dtype)
        copies = _same_run(text.to(device), drafts.clamp_max(len(text) - 1), past) & visible
        newest = rotary.rotate(own[0][:, :, readers], rotation).permute(2, 0, 1, 3)
        loss = _attention_loss(newest, context.layers[0][0][0, their_keys], visible, past == anchors - 1).mean(0)
        for layer_queries, (keys, _) in zip(own, context.layers, strict=True):
            first = rotary.rotate(layer_queries[:, :, :1], rotation).permute(2, 0, 1, 3)
            loss = loss + _attention_loss(first, keys[0, :1], visible, copies)[0]
        losses.append(loss)
    return torch.cat(losses)


def _same_run(text: Tensor, these: Tensor, those: Tensor) -> Tensor:
    """[*these.shape, those]: whether the same few tokens end at both positions."""
    return torch.stack([text[these - back][..., None] == text[those - back] for back in range(_MATCHED_TOKENS)]).all(0)


def _attention_loss(queries: Tensor, keys: Tensor, visible: Tensor, wanted: Tensor) -> Tensor:
    """[heads, blocks, drafts, head_dim] and [heads, positions, head_dim] -> [heads, blocks, drafts]."""
    scores = torch.unflatten(queries.flatten(1, 2) @ keys.mT, 1, queries.shape[1:3]).float() * keys.shape[-1] ** -0.5
    paid: Tensor = scores.masked_fill(~visible, -1e4).softmax(-1).masked_fill(~wanted, 0).sum(-1)
    return -(paid + 1e-6).log() * wanted.any(-1)


class _LogSumExpAndTopK(torch.autograd.Function):
    """The head over a drafter's states. Its logits are the largest tensor in training, so they are made once."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, head: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
        logits = hidden @ head.T
        best, probs = logits.topk(top_k), logits.softmax(-1)
        context.save_for_backward(probs, head, best.indices)
        context.mark_non_differentiable(best.indices)
        log_total = best.values[:, 0].float() - probs.gather(1, best.indices[:, :1])[:, 0].float().log()
        return log_total, best.values.float(), best.indices

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (probs, head, best), (of_total, of_best, _) = context.saved_tensors, gradients
        of_logits = probs.mul_(of_total[:, None].to(head.dtype)).scatter_add_(1, best, of_best.to(head.dtype))
        return of_logits @ head, None, None


def logsumexp_and_top_k(hidden: Tensor, head: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """[..., hidden] and [tokens, hidden] -> the log-sum-exp of the logits, the K greatest, and their places."""
    parts = _LogSumExpAndTopK.apply(hidden.flatten(0, -2), head, min(top_k, len(head)))  # type: ignore[no-untyped-call]
    log_total, logits, places = (part.unflatten(0, hidden.shape[:-1]) for part in parts)
    return log_total, logits, places
