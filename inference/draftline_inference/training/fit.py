"""The optimisation loop, with checkpoints, and the measure of how it is going."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from draftline_inference.errors import InferenceError
from draftline_inference.training.answers import Example
from draftline_inference.training.student import Student

_EXAMPLES_A_STEP = 6
_ANCHORS_AN_EXAMPLE = 24  # anchors share their example's context, which is encoded once
_MATRIX_RATE = 6e-4
_VECTOR_RATE = 6e-3  # gains and codebooks have entries near 1, far larger than a matrix's
_WARM_UP_STEPS = 20
_COOL_DOWN_SHARE = 0.6
_HINT_WEIGHT = 0.5
_CHECKPOINT_SECONDS = 60


def fit(student: Student, examples: Sequence[Example], steps: int, seed: int, checkpoint: Path) -> Iterator[int]:
    """Train up to this many steps, from the checkpoint if there is one. Yields the count of steps done."""
    network = student.network
    matrices = [each for name, each in network.named_parameters() if each.dim() == 2 and "codebook" not in name]
    vectors = [each for name, each in network.named_parameters() if each.dim() != 2 or "codebook" in name]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["steps"]
    yield done

    saved_at = time.monotonic()
    while done < steps:
        progress = done / steps
        for group, rate in zip(optimiser.param_groups, (_MATRIX_RATE, _VECTOR_RATE), strict=True):
            group["lr"] = rate * min(1, (done + 1) / _WARM_UP_STEPS, (1 - progress) / _COOL_DOWN_SHARE)
        grade = student.grade(_batch(examples, done, seed))
        # The hints fade, so that in the end the heads serve only the guesses.
        loss = grade.loss + _HINT_WEIGHT * (1 - progress) * grade.hint_loss
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)):
            raise InferenceError(f"Training diverged at step {done}. Try another --seed, in a new --work folder.")
        optimiser.step()
        done += 1
        if done == steps or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            partial = checkpoint.with_suffix(".partial")
            with partial.open("wb") as file:
                torch.save({"network": network.state_dict(), "optimiser": optimiser.state_dict(), "steps": done}, file)
            partial.replace(checkpoint)
            saved_at = time.monotonic()
        yield done


@torch.no_grad()
def acceptance_length(student: Student, examples: Sequence[Example], vocabulary: torch.Tensor) -> float:
    """Tokens for each verifying pass, had these answers been decoded greedily with the student."""
    passes = 0
    for example in examples:
        anchors = torch.arange(example.prompt_length, len(example.tokens) - 1)
        accepted = student.grade([(example, anchors)], vocabulary).accepted.tolist()
        at = 0
        while at < len(accepted):
            at += accepted[at] + 1
            passes += 1
    return sum(example.answer_length - 1 for example in examples) / passes


def _batch(examples: Sequence[Example], step: int, seed: int) -> list[tuple[Example, torch.Tensor]]:
    """Depends on the seed and the step alone, so that a resumed run goes on as if it had never stopped."""
    torch.manual_seed(random.Random(f"{seed} step {step}").getrandbits(32))
    batch = []
    for drawn in range(step * _EXAMPLES_A_STEP, (step + 1) * _EXAMPLES_A_STEP):
        epoch, index = divmod(drawn, len(examples))
        order = random.Random(f"{seed} epoch {epoch}").sample(range(len(examples)), len(examples))
        example = examples[order[index]]
        batch.append((example, example.prompt_length + torch.randperm(example.answer_length - 1)[:_ANCHORS_AN_EXAMPLE]))
    return batch
