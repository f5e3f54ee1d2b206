"""A drafter while it learns: its shape, its first weights, and how it is scored against the target's answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from draftline_inference.networks.config import DFlashConfig, DrafterConfig, Rope, TargetConfig
from draftline_inference.networks.drafter import Context, DrafterNetwork
from draftline_inference.networks.target import Target
from draftline_inference.training import hints
from draftline_inference.training.answers import Example

# Below 1, so that the drafter leans to the target's first choice, yet still learns the runners-up for sampling.
_TEACHER_TEMPERATURE = 0.6
# A guess counts only if those before it were right. This much of its weight is kept after each wrong one.
_WEIGHT_AFTER_A_MISS = 0.4
_COMMON_TOKENS = 1024
_RANDOM_TOKENS = 256

Blocks = Sequence[tuple[Example, Tensor]]  # examples, each with the positions of some anchors


@dataclass(frozen=True, slots=True)
class Grade:
    loss: Tensor
    hint_loss: Tensor
    accepted: Tensor  # [blocks]: the drafts that greedy verification would keep


def drafter_config(target: TargetConfig, mask_token: int) -> DrafterConfig:
    # An early tap says which token is where, for copying; the late ones say what comes next.
    taps = sorted({target.num_hidden_layers * percent // 100 for percent in (5, 35, 65, 90)})
    # The last layer is never tapped: other engines see it only after the final norm.
    taps = [tap for tap in taps if tap < target.num_hidden_layers - 1] or [0]
    return DrafterConfig(
        vocab_size=target.vocab_size,
        hidden_size=target.hidden_size,
        intermediate_size=target.intermediate_size * 2 // 3,
        num_hidden_layers=2,
        num_attention_heads=target.num_attention_heads,
        num_key_value_heads=target.num_key_value_heads,
        head_size=target.head_size,
        max_position_embeddings=target.max_position_embeddings,
        rope=Rope("default", 1e6),  # slow waves leave more channels free to match text far back
        num_target_layers=target.num_hidden_layers,
        dflash=DFlashConfig(
            block_size=8,
            mask_token_id=mask_token,
            target_layer_ids=tuple(taps),
            conv_kernel_size=2,
            conv_group_size=16,
            selector_rank=min(64, target.hidden_size),
            selector_top_k=16,
        ),
    )


class Student:
    def __init__(self, config: DrafterConfig, target: Target, examples: Sequence[Example]) -> None:
        self._target = target
        self.network = DrafterNetwork(config).to(target.device)
        _initialise(self.network, target)
        # A few channels of the target are huge, most of all at position 0. Each is scaled to unit size.
        sample = torch.cat([example.features[1:] for example in examples[:64]]).float()
        self._feature_scale = sample.square().mean(0).clamp_min(1e-8).rsqrt().to(target.device)
        answers = torch.cat([example.choices[:, :2].flatten() for example in examples])
        self.token_counts = answers.bincount(minlength=config.vocab_size)
        self._common = self.token_counts.argsort(descending=True, stable=True)[:_COMMON_TOKENS]

    def published_weights(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        weights["fc.weight"] = weights["fc.weight"] * self._feature_scale
        return {name: tensor.to("cpu", torch.bfloat16).contiguous() for name, tensor in weights.items()}

    def grade(self, blocks: Blocks, vocabulary: Tensor | None = None) -> Grade:
        """Draft at each anchor and compare with the answer. The head is the main cost, so it covers few tokens."""
        network, device = self.network, self._target.device
        tokens, choices, teacher, real = (part.to(device) for part in self._labels(blocks))
        contexts = self._contexts(blocks)
        with hints.recorded_queries(network) as queries:
            hidden = network(self._target.embed(network.block_tokens(tokens[:, 0])), contexts)
        vocabulary = (self._likely_tokens(blocks) if vocabulary is None else vocabulary).to(device)
        logits = functional.linear(hidden, self._target.head_weight[vocabulary].float()).log_softmax(-1)

        best = logits.detach().topk(min(network.config.dflash.selector_top_k, len(vocabulary))).indices
        candidates = vocabulary[best]
        slots = torch.searchsorted(vocabulary, choices).clamp_max(len(vocabulary) - 1)
        of_choices, of_candidates = logits.gather(-1, torch.cat([slots, best], -1)).tensor_split([slots.shape[-1]], -1)
        head_loss = -(teacher * of_choices).sum(-1)

        pair_scores = network.candidate_selector(hidden, tokens[:, :-1, None], candidates)[..., 0, :]
        selected = (of_candidates + pair_scores).log_softmax(-1)
        teacher_on_candidates = ((candidates[..., None] == choices[..., None, :]) * teacher[..., None, :]).sum(-1)
        selector_loss = -(teacher_on_candidates * selected).sum(-1)

        right = candidates == tokens[:, 1:, None]
        chance = (selected.detach().exp() * right).sum(-1)
        survival = (_WEIGHT_AFTER_A_MISS + (1 - _WEIGHT_AFTER_A_MISS) * chance).cumprod(-1)
        weight = functional.pad(survival, (1, -1), value=1.0) * real
        hits = right.gather(-1, selected.argmax(-1, keepdim=True))[..., 0] & real
        weight = weight / weight.sum()
        misdirection = hints.misdirection(network.config, queries, contexts, [example.tokens for example, _ in blocks])
        return Grade(
            loss=((head_loss + selector_loss) * weight).sum(),
            hint_loss=(misdirection * weight).sum(),
            accepted=hits.long().cumprod(-1).sum(-1),
        )

    def _labels(self, blocks: Blocks) -> list[Tensor]:
        """Each block's true tokens; and for each guess, the teacher's choices, their chances and whether it exists."""
        labels = []
        for example, anchors in blocks:
            wanted = anchors[:, None] + torch.arange(self.network.config.dflash.block_size)
            positions = wanted.clamp_max(len(example.tokens) - 1)
            guesses = positions[:, 1:] - example.prompt_length
            teacher = (example.choice_logits[guesses] / _TEACHER_TEMPERATURE).softmax(-1)
            labels.append((example.tokens[positions], example.choices[guesses], teacher, (wanted == positions)[:, 1:]))
        return [torch.cat(part) for part in zip(*labels, strict=True)]

    def _contexts(self, blocks: Blocks) -> list[Context]:
        device = self._target.device
        lengths = [int(anchors.max()) for _, anchors in blocks]
        features = torch.cat([example.features[:length] for (example, _), length in zip(blocks, lengths, strict=True)])
        positions = torch.cat([torch.arange(length) for length in lengths]).to(device)
        encoded = self.network.encode(features.to(device) * self._feature_scale, positions)
        halves = [
            [own.chunk(2, 1) for own in layer.transpose(0, 1)[None].split_with_sizes(lengths, 2)] for layer in encoded
        ]
        return [
            Context([(layer[index][0], layer[index][1]) for layer in halves], anchors.to(device))
            for index, (_, anchors) in enumerate(blocks)
        ]

    def _likely_tokens(self, blocks: Blocks) -> Tensor:
        """The tokens in play, the common ones, and a few at random so that no other token's logit drifts up."""
        in_play = [part for example, _ in blocks for part in (example.tokens, example.choices.flatten())]
        strangers = torch.randint(self.network.config.vocab_size, (_RANDOM_TOKENS,))
        tokens: Tensor = torch.unique(torch.cat([*in_play, self._common, strangers]))
        return tokens


@torch.no_grad()
def _initialise(network: DrafterNetwork, target: Target) -> None:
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
    embedding = target.embedding.float().cpu()
    embedding = embedding - embedding.mean(0)
    selector = network.candidate_selector
    directions = torch.linalg.eigh(embedding.T @ embedding).eigenvectors[:, -network.config.dflash.selector_rank :]
    codes = embedding @ directions
    for codebook in (selector.predecessor_codebook, selector.successor_codebook):
        codebook.copy_(0.5 * codes / codes.std(0).clamp_min(1e-6))
