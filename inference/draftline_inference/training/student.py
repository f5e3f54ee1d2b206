"""The drafter under training: its first weights, and its distillation loss against the target's answers."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights, read_mask_embedding
from draftline_inference.networks.drafter import DrafterNetwork
from draftline_inference.networks.drafting import embed_blocks
from draftline_inference.networks.target import Target
from draftline_inference.training import losses as training_losses
from draftline_inference.training.answers import Example
from draftline_inference.training.attention import Context, ContextAttention
from draftline_inference.training.corpus import Corpus
from draftline_inference.training.recipe import Recipe

_COMMON_TOKENS = 1536
_RANDOM_TOKENS = 512
_SAMPLED_TOKENS = 32_768  # for the embedding's covariance
_ROWS_TOGETHER = 128  # in one call of attention, where each row is also scored against the other blocks' rows

Blocks = Sequence[tuple[Example, Tensor]]  # examples, each with the positions of some anchors, in order


@dataclass(frozen=True, slots=True)
class BatchLoss:
    loss: Tensor
    accepted: Tensor  # [blocks]: the drafts that greedy verification would keep


class _Labels(NamedTuple):
    tokens: Tensor  # [blocks, block]
    rows: Tensor  # [blocks, block - 1]: where each draft is among all the answers' tokens
    is_real: Tensor  # [blocks, block - 1]: a block may run past the end of its answer


class Student:
    """A drafter under training. `network` has the float32 weights; a copy computes, in bfloat16 where that is fast."""

    def __init__(
        self, config: DrafterConfig, recipe: Recipe, target: Target, corpus: Corpus, start: Path | None = None
    ) -> None:
        self._target, self.recipe = target, recipe
        self.dtype = torch.bfloat16 if target.kernels.precision == "bfloat16" else torch.float32
        # A few channels of the target are huge, most of all at position 0. Each is scaled to unit size.
        squares = [example.features[1:].flatten(1).float().square().mean(0) for example in islice(corpus, 32)]
        self._feature_scale = torch.stack(squares).mean(0).clamp_min(1e-8).rsqrt().to(target.device, self.dtype)
        self.network = DrafterNetwork(config).to(target.device)
        self.mask_embedding = read_mask_embedding(start, config) if start else None  # it is kept, not trained
        if start:
            self.network.load(Weights(start))
            self.network.fc.weight.data /= self._feature_scale
        else:
            initialise_weights(self.network, target.embedding)
        self._compute_copy = copy.deepcopy(self.network).to(self.dtype)
        self.token_counts = corpus.token_counts(config.vocab_size)
        self._common = self.token_counts.argsort(descending=True, stable=True)[:_COMMON_TOKENS]
        self._logit_spread = covariance(target.head_weight).to(self.dtype)

    def published_weights(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        weights["fc.weight"] = weights["fc.weight"] * self._feature_scale
        return {name: tensor.to("cpu", torch.bfloat16).contiguous() for name, tensor in weights.items()}

    @torch.no_grad()
    def sync_weights(self) -> None:
        """Copy `network`'s weights to the copy that computes."""
        for own, learnt in zip(self._compute_copy.parameters(), self.network.parameters(), strict=True):
            own.copy_(learnt)

    def backward(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self._compute_copy.parameters()))
        for parameter, gradient in zip(self.network.parameters(), gradients, strict=True):
            parameter.grad = gradient.float() if parameter.grad is None else parameter.grad.copy_(gradient)

    def compute_loss(
        self, blocks: Blocks, length: int, vocabulary: Tensor | None = None, hint_weight: float = 0
    ) -> BatchLoss:
        """Draft `length` rows at each anchor, and compare with the answer. The head covers only some tokens."""
        network, recipe, device = self._compute_copy, self.recipe, self._target.device
        labels = _Labels(*(part.to(device) for part in _labels(blocks, length)))
        contexts, texts = self.contexts(blocks, length)
        with training_losses.recorded_queries(network) as queries:
            inputs = network.block_tokens(labels.tokens[:, 0])[:, :length]
            embedded = embed_blocks(inputs, self._target, network.config, self.mask_embedding)
            hidden = network(embedded.to(self.dtype), ContextAttention(contexts, length))
        drafts = hidden * network.config.dflash.output_multiplier

        vocabulary = (self._likely_tokens(blocks) if vocabulary is None else vocabulary).to(device)
        rows = self._target.head_weight[vocabulary].float()
        rows = (rows - rows.mean(0)).to(self.dtype)  # it changes no probability, and smaller logits round less
        states = torch.cat([example.states for example, _ in blocks]).to(device, self.dtype)
        teacher = self._teacher(blocks, states @ rows.T, vocabulary)
        log_total, logits, best = training_losses.logsumexp_and_top_k(
            drafts, rows, network.config.dflash.selector_top_k
        )
        losses = log_total - (drafts.float() * (teacher @ rows)[labels.rows]).sum(-1)
        errors = drafts - states[labels.rows]
        losses = losses + recipe.state_weight * (errors @ self._logit_spread * errors).sum(-1)

        candidates = vocabulary[best]
        if network.candidate_selector:
            dropout = recipe.selector_dropout if torch.is_grad_enabled() else 0
            scores = network.candidate_selector(hidden, labels.tokens[:, :-1, None], candidates, dropout)
            logits = logits + scores[..., 0, :]
            losses = losses - (teacher[labels.rows[..., None], best] * logits.log_softmax(-1)).sum(-1)
        if hint_weight:
            losses = losses + hint_weight * training_losses.attention_hint_loss(
                network.config, queries, contexts, texts, length
            )

        is_right = candidates == labels.tokens[:, 1:, None]
        p_right = (logits.detach().softmax(-1) * is_right).sum(-1)
        survival = (recipe.weight_after_a_miss + (1 - recipe.weight_after_a_miss) * p_right).cumprod(-1)
        weights = functional.pad(survival, (1, -1), value=1.0) * labels.is_real
        hits = is_right.gather(-1, logits.argmax(-1, keepdim=True))[..., 0] & labels.is_real
        return BatchLoss((losses * weights).sum() / weights.sum(), hits.long().cumprod(-1).sum(-1))

    def contexts(self, blocks: Blocks, length: int) -> tuple[list[Context], list[Tensor]]:
        """Split the blocks into groups, and return each group's context and tokens."""
        device, ends = self._target.device, [int(anchors[-1]) for _, anchors in blocks]
        features = torch.cat([example.features[:end] for (example, _), end in zip(blocks, ends, strict=True)])
        positions = torch.cat([torch.arange(end) for end in ends]).to(device)
        encoded = self._compute_copy.encode(features.flatten(1).to(device) * self._feature_scale, positions)
        by_example = zip(*(layer.transpose(0, 1)[None].split_with_sizes(ends, 2) for layer in encoded), strict=True)
        contexts, texts = [], []
        for (example, anchors), layers in zip(blocks, by_example, strict=True):
            halves = [(keys, values) for keys, values in (layer.chunk(2, 1) for layer in layers)]
            for group in anchors.chunk(max(1, round(len(anchors) * length / _ROWS_TOGETHER))):
                contexts.append(Context(halves, group.to(device)))
                texts.append(example.tokens)
        return contexts, texts

    def _teacher(self, blocks: Blocks, logits: Tensor, vocabulary: Tensor) -> Tensor:  # [answers' tokens, vocabulary]
        """The labels' distribution. Where a grammar overruled the target, only the written token is worth learning."""
        written = torch.cat([example.tokens[example.prompt_length :] for example, _ in blocks]).to(logits.device)
        places = torch.searchsorted(vocabulary, written).clamp_max(len(vocabulary) - 1)[:, None]
        was_overruled = logits.gather(1, places) < logits.amax(1, keepdim=True) - 0.5
        share = torch.where(was_overruled, 1, self.recipe.label_share).to(logits.dtype)
        return logits.softmax(-1).mul_(1 - share).scatter_add_(1, places, share)

    def _likely_tokens(self, blocks: Blocks) -> Tensor:
        """The tokens that the head covers: the batch's, the common ones, and a few at random.

        The random ones keep any other token's logit from drifting up.
        """
        random_tokens = torch.randint(self.network.config.vocab_size, (_RANDOM_TOKENS,))
        tokens: Tensor = torch.unique(
            torch.cat([*(example.tokens for example, _ in blocks), self._common, random_tokens])
        )
        return tokens


def _labels(blocks: Blocks, length: int) -> list[Tensor]:
    labels = []
    starts = accumulate((example.answer_length for example, _ in blocks), initial=0)
    for (example, anchors), start in zip(blocks, starts, strict=False):
        wanted = anchors[:, None] + torch.arange(length)
        positions = wanted.clamp_max(len(example.tokens) - 1)
        rows = positions[:, 1:] - example.prompt_length + start
        labels.append((example.tokens[positions], rows, (wanted == positions)[:, 1:]))
    return [torch.cat(part) for part in zip(*labels, strict=True)]


@torch.no_grad()
def initialise_weights(network: DrafterNetwork, embedding: Tensor) -> None:  # [vocabulary, hidden]
    for name, parameter in network.named_parameters():
        if name.endswith("base_kernel"):
            parameter.zero_()[:, 0] = 1  # each convolution starts as the identity
        elif name.endswith(("kernel_projection.weight", "hidden_projection.weight")):
            parameter.zero_()
        elif name.endswith(("o_proj.weight", "down_proj.weight")):
            nn.init.normal_(parameter, std=0.005)  # small, or it would drown the anchor's embedding
        elif name.endswith(("q_norm.weight", "k_norm.weight")):
            parameter.fill_(1.3)  # at 1, attention cannot single out one position among hundreds
        elif parameter.dim() == 2:
            nn.init.normal_(parameter, std=0.02)
    # The codebooks start as the embedding's main directions, so that like tokens start alike.
    if selector := network.candidate_selector:
        directions = torch.linalg.eigh(covariance(embedding).cpu()).eigenvectors[
            :, -network.config.dflash.selector_rank :
        ]
        codes = torch.cat([part.float().cpu() @ directions for part in torch.split(embedding, 4096)])
        for codebook in (selector.predecessor_codebook, selector.successor_codebook):
            codebook.copy_(0.5 * (codes - codes.mean(0)) / codes.std(0).clamp_min(1e-6))


def covariance(table: Tensor) -> Tensor:  # [vocabulary, hidden] -> [hidden, hidden]
    return table[:_SAMPLED_TOKENS].float().T.cov()
