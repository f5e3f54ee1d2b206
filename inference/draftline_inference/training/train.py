"""`draftline drafter train`, top to bottom: check, answer the prompts, fit, export."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import save

from draftline_inference import hub
from draftline_inference.card import CARD_FILE, VOCABULARY_FILE, Card, fingerprint
from draftline_inference.devices import pick_device
from draftline_inference.errors import InferenceError, first_line
from draftline_inference.networks.config import drafter_config_json, read_drafter_config, read_target_config
from draftline_inference.networks.target import Target
from draftline_inference.prompts import encode_prompts, read_prompts
from draftline_inference.tokenizer import Tokenizer
from draftline_inference.training import corpus
from draftline_inference.training.answers import Example, answer
from draftline_inference.training.fit import acceptance_length, fit
from draftline_inference.training.student import Student, drafter_config

MIN_EXAMPLES = 8
_VALIDATION_EXAMPLES = 32
_VALIDATE_EVERY_STEPS = 500
_DRAFT_VOCABULARY = 12_288

ShowProgress = Callable[[str, int, int], None]  # what is being done, how much is done, and of how much


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    prompts: Path
    out: Path
    work: Path
    steps: int
    max_tokens: int
    limit: int | None = None
    seed: int = 0
    device: str = "auto"


def train(job: Job, show: ShowProgress) -> Card:
    try:
        return _train(job, show)
    except (OSError, SafetensorError) as error:
        raise InferenceError(
            f"Cannot use {job.work} or {job.out}: {first_line(error)}. Put that right and run again to resume."
        ) from None


def _train(job: Job, show: ShowProgress) -> Card:
    prompts = read_prompts(job.prompts)
    _require_enough(min(len(prompts), job.limit or len(prompts)))
    device, folder = pick_device(job.device), hub.find_target(job.model)
    target_config, tokenizer = read_target_config(folder), Tokenizer(folder)
    config = drafter_config(target_config, tokenizer.spare_token())
    taps = config.dflash.target_layer_ids
    encoded = encode_prompts(prompts, tokenizer, target_config.max_position_embeddings, job.max_tokens)
    digest = hashlib.sha256(json.dumps([prompt.messages for prompt in prompts]).encode()).hexdigest()
    _claim_folders(job, f"{fingerprint(folder)} {digest} {list(taps)} {job.max_tokens} {job.seed}")

    target = Target(folder, device)
    examples: list[Example] = []
    wanted = min(job.limit or len(encoded), len(encoded))
    for index, shard in enumerate(corpus.plan_shards(encoded, job.seed)):
        if len(examples) >= wanted:
            break
        show("Answering prompts", len(examples), wanted)
        if not (path := corpus.shard_path(job.work, index)).exists():
            corpus.write_shard(path, answer(target, shard, taps, job.max_tokens, tokenizer.end_tokens))
        examples += corpus.read_shard(path)
    training, validation = _split([example for example in examples[:wanted] if example.answer_length > 1])

    torch.manual_seed(job.seed)
    student = Student(config, target, training)
    vocabulary = _draft_vocabulary(student.token_counts)
    doing, done = "Training", 0
    for done in fit(student, training, job.steps, job.seed, job.work / "checkpoint.pt"):
        if 0 < done < job.steps and done % _VALIDATE_EVERY_STEPS == 0:
            doing = f"Training (acceptance length {acceptance_length(student, validation, vocabulary):.2f})"
        show(doing, done, job.steps)

    card = Card(
        target=job.model,
        target_fingerprint=fingerprint(folder),
        prompts_sha256=digest,
        prompts=len(training),
        answer_tokens=sum(example.answer_length for example in training),
        steps=done,
        seed=job.seed,
        validation_acceptance_length=round(acceptance_length(student, validation, vocabulary), 3),
    )
    _export(job.out, student, vocabulary, card)
    return card


def _require_enough(examples: int) -> None:
    if examples < MIN_EXAMPLES:
        raise InferenceError(
            f"Only {examples} prompts can be learnt from. Give at least {MIN_EXAMPLES}; a useful drafter takes 1,000."
        )


def _claim_folders(job: Job, identity: str) -> None:
    """Answers are reused only by the run that made them, and only a drafter is ever overwritten."""
    if (job.out / "config.json").exists():
        try:
            read_drafter_config(job.out)
        except InferenceError:
            raise InferenceError(f"{job.out} holds something other than a drafter. Choose another --out.") from None
    job.out.mkdir(parents=True, exist_ok=True)
    job.work.mkdir(parents=True, exist_ok=True)
    marker = job.work / "run.txt"
    if not marker.exists():
        _write_whole(marker, identity.encode())
    if marker.read_text() != identity:
        raise InferenceError(
            f"{job.work} holds a run with another target, prompts, --max-tokens or --seed. Delete it, or set --work."
        )


def _split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    _require_enough(len(examples))
    stride = max(MIN_EXAMPLES, -(-len(examples) // _VALIDATION_EXAMPLES))
    return [example for index, example in enumerate(examples) if index % stride], list(examples[::stride])


def _draft_vocabulary(counts: torch.Tensor) -> torch.Tensor:
    """The tokens that the target used, then the lowest ids, which in a BPE vocabulary are the commonest."""
    return counts.argsort(descending=True, stable=True)[:_DRAFT_VOCABULARY].sort().values


def _export(out: Path, student: Student, vocabulary: torch.Tensor, card: Card) -> None:
    _write_whole(out / "model.safetensors", save(student.published_weights(), {"format": "pt"}))
    _write_whole(out / VOCABULARY_FILE, msgspec.json.encode(vocabulary.tolist()) + b"\n")
    _write_whole(out / CARD_FILE, msgspec.json.format(msgspec.json.encode(card)) + b"\n")
    _write_whole(out / "config.json", drafter_config_json(student.network.config).encode())


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)
