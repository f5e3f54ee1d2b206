"""The optimisation loop, with its optimisers, checkpoints and validation."""

import math
import random
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from draftline_inference.core.errors import InferenceError
from draftline_inference.kernels.memory import keep_freed_memory, return_freed_memory
from draftline_inference.training.answers import Example
from draftline_inference.training.corpus import Corpus, save_atomically
from draftline_inference.training.recipe import Recipe
from draftline_inference.training.student import Blocks, Student

_ROWS_AN_EXAMPLE = 256  # they share its context, which is encoded once
_CONTEXT_TOKENS = 8192  # a step takes no more examples past this. It bounds memory where prompts are long
_SHORT_BLOCK = 4
_VECTOR_RATE = 8e-3  # gains and codebooks have entries near 1, far larger than a matrix's
_WARM_UP_STEPS = 20
_COOL_DOWN_SHARE = 0.7
_HINTED_SHARE = 0.3  # the hints fade, so that in the end the heads serve only the drafts
_MOST_PASSES = 12  # over every anchor, were all blocks whole. More would only teach a small corpus by heart
_CHECKPOINT_SECONDS = 60
_STEPS_BETWEEN_TRIMS = 10  # no two steps have tensors of the same sizes, so the memory that is kept breaks up
_ANCHORS_AT_ONCE = 128
_SELECTOR_STRENGTHS = (1, 0.75, 0.5)


@dataclass(slots=True)
class TrainingState:
    steps: int = 0
    seconds: float = 0
    share: float = 0  # of the budget


def train_steps(
    student: Student, corpus: Corpus, seed: int, checkpoint: Path, *, steps: int | None, seconds: float | None
) -> Iterator[TrainingState]:
    """Train until either limit, from the checkpoint if there is one. It yields before the first step and after each."""
    keep_freed_memory()
    recipe = student.recipe
    optimisers, progress = _optimisers(student, recipe), TrainingState()
    if checkpoint.exists():
        progress = _restore(checkpoint, student, optimisers)
    block_size = student.network.config.dflash.block_size
    steps = steps or math.ceil(_MOST_PASSES * corpus.answer_tokens * block_size / recipe.rows_a_step)
    saved_at = progress.seconds
    while True:
        progress.share = min(1, max(progress.steps / steps, progress.seconds / seconds if seconds else 0))
        if progress.seconds > saved_at and (progress.share == 1 or progress.seconds - saved_at > _CHECKPOINT_SECONDS):
            _save(checkpoint, student, optimisers, progress)
            saved_at = progress.seconds
        started = time.monotonic()  # what the caller does between steps takes the budget's time too
        yield progress
        if progress.share == 1:
            return
        hint_weight = recipe.hint_weight * max(0, 1 - progress.share / _HINTED_SHARE)
        result = student.compute_loss(
            *_batch(corpus, recipe, block_size, progress.steps, seed), hint_weight=hint_weight
        )
        student.backward(result.loss)
        grad_norm = torch.nn.utils.clip_grad_norm_(student.network.parameters(), 1.0)
        if not math.isfinite(result.loss.detach() + grad_norm):
            raise InferenceError(
                f"Training diverged at step {progress.steps}: the loss is not a number. Nothing was exported, and the "
                "last good checkpoint is kept: the same command goes on from it. If it diverges again, start afresh "
                "with another --seed."
            )
        scale = min(1, (progress.steps + 1) / _WARM_UP_STEPS, (1 - progress.share) / _COOL_DOWN_SHARE)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["top_rate"] * scale
            optimiser.step()
        student.sync_weights()
        if progress.steps % _STEPS_BETWEEN_TRIMS == 0:
            return_freed_memory()
        progress.steps, progress.seconds = progress.steps + 1, progress.seconds + time.monotonic() - started


@torch.no_grad()
def acceptance_length(student: Student, corpus: Corpus, vocabulary: torch.Tensor) -> float:
    """Tokens for each verifying pass, had these answers been decoded greedily with the student."""
    passes, block_size = 0, student.network.config.dflash.block_size
    for example in corpus:
        # The engine drafts a request's own tokens too.
        accepted, known = [], torch.unique(torch.cat([vocabulary, example.tokens[: example.prompt_length]]))
        for anchors in torch.split(torch.arange(example.prompt_length, len(example.tokens) - 1), _ANCHORS_AT_ONCE):
            accepted += student.compute_loss([(example, anchors)], block_size, known).accepted.tolist()
        at = 0
        while at < len(accepted):
            at += accepted[at] + 1
            passes += 1
    return (corpus.answer_tokens - len(corpus)) / passes


@torch.no_grad()
def calibrate_selector(student: Student, validation: Corpus, vocabulary: torch.Tensor) -> float:
    """Scale the selector down as far as helps, since it is overconfident on new text. Returns the acceptance length."""
    if (selector := student.network.candidate_selector) is None:
        return acceptance_length(student, validation, vocabulary)
    gate = selector.hidden_projection.weight
    learnt = gate.clone()

    def weaken(strength: float) -> Student:
        gate.copy_(learnt * strength)
        student.sync_weights()
        return student

    lengths = {each: acceptance_length(weaken(each), validation, vocabulary) for each in _SELECTOR_STRENGTHS}
    weaken(best := max(lengths, key=lengths.__getitem__))
    return lengths[best]


def _optimisers(student: Student, recipe: Recipe) -> list[Optimizer]:
    """Muon for the large matrices: a step takes a quarter longer than with AdamW alone, and teaches far more."""
    large, small, vectors = (list[torch.Tensor]() for _ in range(3))
    for name, each in student.network.named_parameters():
        is_matrix = each.dim() == 2 and "codebook" not in name
        (vectors if not is_matrix else small if "projection" in name else large).append(each)
    groups = [
        {"params": small, "top_rate": recipe.rate, "weight_decay": 0.1},
        {"params": vectors, "top_rate": _VECTOR_RATE, "weight_decay": 0.0},
    ]
    matrices = [{"params": large, "top_rate": recipe.rate}]
    muon = torch.optim.Muon if student.dtype == torch.bfloat16 else Float32Muon
    return [
        torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True),
        muon(matrices, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
    ]


def _batch(corpus: Corpus, recipe: Recipe, block_size: int, step: int, seed: int) -> tuple[Blocks, int]:
    """A step's blocks and their length. They depend only on the seed and the step, so a resumed run is the same."""
    rng = random.Random(f"{seed} step {step}")
    torch.manual_seed(rng.getrandbits(32))
    shortest, *longer = *range(_SHORT_BLOCK, block_size, _SHORT_BLOCK), block_size
    length = rng.choice(longer) if longer and rng.random() >= recipe.short_block_share else shortest
    blocks, count = list[tuple[Example, torch.Tensor]](), recipe.rows_a_step // _ROWS_AN_EXAMPLE
    for drawn in range(step * count, (step + 1) * count):
        epoch, index = divmod(drawn, len(corpus))
        if sum(len(example.tokens) for example, _ in blocks) > _CONTEXT_TOKENS:
            break
        example = corpus[_order(len(corpus), seed, epoch)[index]]
        anchors = torch.randperm(example.answer_length - 1)[: max(1, _ROWS_AN_EXAMPLE // length)].sort().values
        blocks.append((example, example.prompt_length + anchors))
    return blocks, length


@lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return random.Random(f"{seed} epoch {epoch}").sample(range(count), count)


def _save(checkpoint: Path, student: Student, optimisers: list[Optimizer], progress: TrainingState) -> None:
    states = [each.state_dict() for each in optimisers]
    save_atomically(
        checkpoint, {"network": student.network.state_dict(), "optimisers": states, "spent": asdict(progress)}
    )


def _restore(checkpoint: Path, student: Student, optimisers: list[Optimizer]) -> TrainingState:
    try:
        saved = torch.load(checkpoint, map_location="cpu")
    except Exception:  # torch raises many kinds for a damaged file
        raise InferenceError(f"{checkpoint} is damaged. Delete it: the answers beside it are kept.") from None
    student.network.load_state_dict(saved["network"])
    student.sync_weights()
    for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
        optimiser.load_state_dict(state)
    return TrainingState(**saved["spent"])


class Float32Muon(torch.optim.Muon):
    """Muon for hardware that does not multiply bfloat16, in which torch's always computes.

    It has Nesterov momentum and a rate matched to AdamW's. Its state is torch's, so checkpoints suit either.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                state, keep = self.state[weight], group["momentum"]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(weight)
                direction = weight.grad.lerp(state["momentum_buffer"].lerp_(weight.grad, 1 - keep), keep)
                rate = group["lr"] * 0.2 * math.sqrt(max(weight.shape))
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(_orthogonalised(direction, group), alpha=rate)


def _orthogonalised(matrix: Tensor, group: dict[str, Any]) -> Tensor:
    """Newton-Schulz iterations, which take each singular value towards 1."""
    if len(matrix) > matrix.shape[1]:  # the products are then of the shorter side
        return _orthogonalised(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    matrix = matrix / matrix.norm().clamp_min(group["eps"])
    for _ in range(group["ns_steps"]):
        square = matrix @ matrix.T
        matrix = linear * matrix + (cubic * square + quintic * (square @ square)) @ matrix
    return matrix
