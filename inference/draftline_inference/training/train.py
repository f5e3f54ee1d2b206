"""`draftline drafter train`, top to bottom: check, answer the prompts, fit, export."""

import hashlib
import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import filelock
import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import save

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.card import CARD_FILE, VOCABULARY_FILE, DrafterCard, fingerprint, read_vocabulary
from draftline_inference.checkpoints.config import (
    MASK_EMBEDDING_FILE,
    DrafterConfig,
    drafter_config_json,
    read_drafter_config,
)
from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.engine.model import NO_DRAFTER, LoadedModel, choose_drafter, load_model
from draftline_inference.engine.request import Request
from draftline_inference.prompts.files import Prompt, read_prompts
from draftline_inference.prompts.requests import request_for, usable
from draftline_inference.training.answers import answer
from draftline_inference.training.corpus import (
    Corpus,
    Shard,
    find_shard,
    save_atomically,
    write_atomically,
    write_shard,
)
from draftline_inference.training.loop import TrainingState, acceptance_length, calibrate_selector, train_steps
from draftline_inference.training.recipe import Architecture, Recipe, drafter_config
from draftline_inference.training.student import Student

MIN_EXAMPLES = 8
DEFAULT_STEPS = 2500
SHARD_PROMPTS, SHARD_TOKENS = 48, 24_000
_VALIDATION_PROMPTS = 48
_ANSWERING_SHARE = 0.35  # of a time budget
_DRAFT_VOCABULARY = 16_384


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    model: str
    prompts: Path
    out: Path
    work: Path
    max_tokens: int
    steps: int | None = None
    minutes: float | None = None  # for answering and fitting together
    disk_gb: float | None = None  # answering stops once its shards take this much
    start: str | None = None  # a drafter to go on from, whose architecture is then kept
    validation: Path | None = None  # by default, some of the prompts are held out
    validations: int = 5  # spread over the training, with the last at its end
    limit: int | None = None
    skips_unusable: bool = False
    seed: int = 0
    device: str = "auto"
    architecture: Architecture = field(default_factory=Architecture)
    recipe: Recipe = field(default_factory=Recipe)


@dataclass(frozen=True, slots=True)
class TrainingProgress:
    doing: str
    share: float
    detail: str
    acceptance_length: float | None = None  # the latest, on the validation prompts


ShowProgress = Callable[[TrainingProgress], None]


def train(job: TrainingJob, show: ShowProgress) -> DrafterCard:
    try:
        return _train(job, show)
    except (OSError, SafetensorError) as error:
        raise InferenceError(
            f"Cannot use {job.work} or {job.out}: {first_line(error)}. Put that right and run again to resume."
        ) from None


def _train(job: TrainingJob, show: ShowProgress) -> DrafterCard:
    prompts = read_prompts(job.prompts, skips_bad_rows=job.skips_unusable)
    held_out = read_prompts(job.validation, skips_bad_rows=job.skips_unusable) if job.validation else None
    _require_enough(min(len(prompts), job.limit or len(prompts)))
    folder = hub.find_target(job.model)
    start = choose_drafter(job.start or NO_DRAFTER, job.model, folder)
    model = load_model(job.model, NO_DRAFTER, job.device)
    config, digest = _config(job, model, start), _digest([(each.messages, each.fields) for each in prompts])
    prompts, held_out = _split(job, model, prompts, held_out)
    started_from = _weights_digest(start) if start else None

    with _claimed_folders(job, f"{fingerprint(folder)} {digest} {job.max_tokens}"):
        taps = config.dflash.target_layer_ids
        if not (validation := Corpus(list(_answers(job, model, held_out, taps)), taps)):
            raise InferenceError(
                "No validation prompt has an answer of two tokens or more. Give others with --validation."
            )
        shards = _answers_in_budget(job, model, prompts, taps, show)
        corpus, answering_seconds = Corpus(shards, taps), sum(shard.seconds for shard in shards)
        _require_enough(len(corpus) + len(validation) if corpus else 0)

        torch.manual_seed(job.seed)
        # A drafter that has learnt where to look needs no hints, and large steps would undo what it knows.
        recipe = replace(job.recipe, hint_weight=0, rate=job.recipe.rate / 2) if start else job.recipe
        student = Student(config, recipe, model.target, corpus, start)
        vocabulary = _draft_vocabulary(student.token_counts, start)
        seconds = job.minutes and max(job.minutes * 60 - answering_seconds, job.minutes * 60 * _ANSWERING_SHARE)
        steps = job.steps or (None if job.minutes else DEFAULT_STEPS)
        learnt = [shard.path.name for shard in shards]
        run = _digest([drafter_config_json(config), asdict(recipe), started_from, job.seed, learnt])
        checkpoint = job.work / f"checkpoint-{run[:12]}.pt"
        progress, acceptance, validations = TrainingState(), None, 0 if start else 1
        for progress in train_steps(student, corpus, job.seed, checkpoint, steps=steps, seconds=seconds):
            if progress.share >= validations / job.validations:
                measure = calibrate_selector if progress.share == 1 else acceptance_length
                acceptance = round(measure(student, validation, vocabulary), 3)
                validations = int(progress.share * job.validations) + 1
            show(TrainingProgress("Training", progress.share, f"step {progress.steps:,}", acceptance))

        assert acceptance is not None
        card = DrafterCard(
            target=hub.full_name(job.model),
            target_fingerprint=fingerprint(folder),
            target_revision=hub.revision_of(folder),
            started_from=started_from,
            prompts_sha256=digest,
            prompts=len(corpus),
            answer_tokens=corpus.answer_tokens,
            steps=progress.steps,
            minutes=round((answering_seconds + progress.seconds) / 60, 1),
            seed=job.seed,
            recipe={name: float(value) for name, value in asdict(recipe).items()},
            validation_prompts=len(validation),
            validation_acceptance_length=acceptance,
        )
        _export(job.out, student, vocabulary, card)
    return card


def _config(job: TrainingJob, model: LoadedModel, start: Path | None) -> DrafterConfig:
    if start is None:
        return drafter_config(job.architecture, model.target.config, model.tokenizer.unused_token())
    if job.architecture != Architecture():
        raise InferenceError("A drafter keeps its shape. Leave out --from, or the options that would change it.")
    if start.resolve() == job.out.resolve():
        raise InferenceError("--out is the drafter that training starts from. Choose another folder.")
    if (config := read_drafter_config(start)).dflash.final_logit_softcapping:
        raise InferenceError(f"{job.start} caps its logits, which this trainer cannot. Train a new drafter instead.")
    return config


def _split(
    job: TrainingJob, model: LoadedModel, prompts: list[Prompt], held_out: list[Prompt] | None
) -> tuple[list[Prompt], list[Prompt]]:
    """The training and validation prompts. Their order ignores the seed, so that another run reuses the answers."""
    distinct = {_digest([each.messages, each.fields]): each for each in prompts}
    for each in held_out or ():
        distinct.pop(_digest([each.messages, each.fields]), None)
    kept = usable(distinct.values(), model, job.max_tokens, skips=job.skips_unusable)
    kept = random.Random(0).sample(kept, len(kept))
    _require_enough(len(kept))
    if held_out is not None:
        return kept[: job.limit], usable(held_out, model, job.max_tokens, skips=job.skips_unusable)
    count = min(_VALIDATION_PROMPTS, len(kept[: job.limit]) // MIN_EXAMPLES)
    return kept[count : job.limit], kept[:count]


def _answers(job: TrainingJob, model: LoadedModel, prompts: Sequence[Prompt], taps: Sequence[int]) -> Iterator[Shard]:
    for some, requests in _in_shards(job, model, prompts):
        path = job.work / f"answers-{_digest([(each.messages, each.fields) for each in some])[:16]}.safetensors"
        while not (shard := find_shard(path, taps)):
            started = time.monotonic()
            examples = answer(model.target, requests, taps, model.tokenizer.end_tokens)
            write_shard(path, examples, taps, time.monotonic() - started)
            del examples
        yield shard


def _in_shards(
    job: TrainingJob, model: LoadedModel, prompts: Sequence[Prompt]
) -> Iterator[tuple[list[Prompt], list[Request]]]:
    """Group the prompts into shards. A shard is in memory while it is made, so long prompts make it shorter."""
    some, requests, tokens = list[Prompt](), list[Request](), 0
    for prompt in prompts:
        some.append(prompt)
        requests.append(request_for(prompt, model, job.max_tokens))
        tokens += len(requests[-1].prompt) + job.max_tokens
        if len(some) == SHARD_PROMPTS or tokens >= SHARD_TOKENS or prompt is prompts[-1]:
            yield some, requests
            some, requests, tokens = [], [], 0


def _answers_in_budget(
    job: TrainingJob, model: LoadedModel, prompts: Sequence[Prompt], taps: Sequence[int], show: ShowProgress
) -> list[Shard]:
    """Answer prompts until time or disk runs out. Shards keep their time and size, so a resumed run stops there too."""
    shards, done, seconds, size = [], 0, 0.0, 0
    show(TrainingProgress("Answering prompts", 0, f"0 of {len(prompts):,}"))
    for shard in _answers(job, model, prompts, taps):
        shards.append(shard)
        done, seconds = done + len(shard.answer_lengths), seconds + shard.seconds
        size += shard.path.stat().st_size
        share = max(
            done / len(prompts),
            seconds / (job.minutes * 60 * _ANSWERING_SHARE) if job.minutes else 0,
            size / (job.disk_gb * 1e9) if job.disk_gb else 0,
        )
        show(TrainingProgress("Answering prompts", min(1, share), f"{done:,} of {len(prompts):,}"))
        if share >= 1:
            break
    return shards


def _require_enough(examples: int) -> None:
    if examples < MIN_EXAMPLES:
        raise InferenceError(
            f"Only {examples} different prompts can be learnt from. "
            f"Give at least {MIN_EXAMPLES}; a useful drafter takes 1,000."
        )


@contextmanager
def _claimed_folders(job: TrainingJob, identity: str) -> Iterator[None]:
    """Lock the run's folders. Answers are reused only for their target and prompts; only a drafter is overwritten."""
    if (job.out / "config.json").exists():
        try:
            read_drafter_config(job.out)
        except InferenceError:
            raise InferenceError(f"{job.out} holds something other than a drafter. Choose another --out.") from None
    job.out.mkdir(parents=True, exist_ok=True)
    job.work.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(job.work / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InferenceError(f"Another run is using {job.work}. Wait for it, or set --work.") from None
    with lock:
        if not (marker := job.work / "run.txt").exists():
            write_atomically(marker, identity.encode())
        if marker.read_text() != identity:
            raise InferenceError(
                f"{job.work} holds a run with another target, prompts or --max-tokens. Delete it, or set --work."
            )
        yield


def _draft_vocabulary(counts: torch.Tensor, start: Path | None) -> torch.Tensor:  # [vocabulary] -> [kept]
    """The tokens that the target used, then those drafted before, then the lowest ids: in BPE, the commonest."""
    scores = 2 * counts
    scores[[token for token in (start and read_vocabulary(start)) or () if 0 <= token < len(counts)]] += 1
    return scores.argsort(descending=True, stable=True)[:_DRAFT_VOCABULARY].sort().values


def _export(out: Path, student: Student, vocabulary: torch.Tensor, card: DrafterCard) -> None:
    write_atomically(out / "model.safetensors", save(student.published_weights(), {"format": "pt"}))
    if student.mask_embedding is None:
        (out / MASK_EMBEDDING_FILE).unlink(missing_ok=True)  # that of a drafter which this one overwrites
    else:
        save_atomically(out / MASK_EMBEDDING_FILE, student.mask_embedding)
    write_atomically(out / VOCABULARY_FILE, msgspec.json.encode(vocabulary.tolist()) + b"\n")
    write_atomically(out / CARD_FILE, msgspec.json.format(msgspec.json.encode(card)) + b"\n")
    write_atomically(out / "config.json", drafter_config_json(student.network.config).encode())


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _weights_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
