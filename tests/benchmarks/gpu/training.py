"""`drafter train` on a small random target: the loss falls, and the checkpoint loads and drafts."""

from statistics import mean
from unittest.mock import patch

import torch

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.training.student import Student
from draftline_inference.training.train import TrainingJob, train
from tests.inference import tiny

PROMPTS = [f"Count to {number}" for number in range(16)]
ANSWER_TOKENS = 16
MOST_LOSS_LEFT = 0.9


def train_and_load(rig):
    size, folder = rig.size, rig.folder / "training"
    target = str(tiny.write_target(folder / "target", family="Qwen3", dtype=torch.bfloat16, **size.training_target))
    (prompts := folder / "prompts.txt").write_text("\n".join(PROMPTS))
    job = TrainingJob(
        model=target,
        prompts=prompts,
        out=folder / "drafter",
        work=folder / "work",
        max_tokens=ANSWER_TOKENS,
        steps=size.training_steps,
        device=str(rig.device),
        recipe=size.recipe,
    )
    losses, grade = [], Student.compute_loss

    def recording_grade(student, blocks, length, *others, **hints):
        if torch.is_grad_enabled():
            with torch.no_grad():  # without the hints, whose weight fades whether or not anything is learnt
                losses.append(grade(student, blocks, length).loss.item())
        return grade(student, blocks, length, *others, **hints)

    rig.release_memory()
    with patch.object(Student, "compute_loss", recording_grade):
        card = train(job, lambda _: None)
    first, last = mean(losses[:10]), mean(losses[-10:])
    assert last < MOST_LOSS_LEFT * first, f"the loss went from {first:.3f} to {last:.3f}"

    model = load_model(target, str(job.out), job.device)
    engine, chats = Engine(model), [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    tiny.answers(engine, *(Request(model.tokenizer.encode_chat(chat), GREEDY, ANSWER_TOKENS) for chat in chats))
    drafted, accepted = engine.stats.drafted, engine.stats.accepted
    assert accepted, "the trained drafter guesses nothing of the answers that it learnt"
    return {"steps": card.steps, "first_loss": first, "last_loss": last, "drafted": drafted, "accepted": accepted}
