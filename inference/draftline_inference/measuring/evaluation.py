"""`draftline drafter eval`: drafters side by side on files of prompts, greedy, through the engine that serves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.config import read_drafter_config
from draftline_inference.core.defaults import Precision
from draftline_inference.core.errors import InferenceError
from draftline_inference.engine import profiling
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import NO_DRAFTER, LoadedModel, choose_drafter, load_drafter, load_model
from draftline_inference.engine.request import Request
from draftline_inference.measuring.figures import Bootstrap, DrafterFigures, Evaluation, FileFigures, Values
from draftline_inference.measuring.runs import WARM_UP_TOKENS, Run, require_decoding, run
from draftline_inference.networks.drafting import Drafter
from draftline_inference.prompts.files import read_prompts
from draftline_inference.prompts.requests import request_for, usable

_PHRASE_TOKENS = 4
_COUNTED_AT_ONCE = 4
MIN_PROMPTS = 2  # for an interval

ShowProgress = Callable[[float], None]  # the share that is done


def compare(
    target: str,
    drafters: Sequence[str],
    paths: Sequence[Path],
    show: ShowProgress,
    *,
    max_tokens: int,
    also_without_selector: bool = False,  # of the first drafter
    limit: int | None = None,
    skips_unusable: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
) -> Evaluation:
    """Load and check the target, the drafters and the files of prompts, and then measure."""
    read = [read_prompts(path, skips_bad_rows=skips_unusable)[:limit] for path in paths]
    target_folder = hub.find_target(target)
    folders = [choose_drafter(source, target, target_folder) for source in drafters]
    if (first := folders[0]) is None:
        raise InferenceError("There is no drafter to measure. Name one with --drafter.")
    if also_without_selector and not read_drafter_config(first).dflash.selector_rank:
        raise InferenceError(f"{drafters[0]} has no selector to switch off. Leave out --no-selector.")

    model, files = load_model(target, NO_DRAFTER, device, precision), {}
    for name, prompts in zip(_names([str(path) for path in paths]), read, strict=True):
        kept = usable(prompts, model, max_tokens, skips=skips_unusable)
        if len(kept) < MIN_PROMPTS:
            raise InferenceError(
                f"{name} gives {len(kept)} of the {MIN_PROMPTS} prompts that an interval needs. Use 30."
            )
        files[name] = [request_for(each, model, max_tokens) for each in kept]
    names = _names(drafters)
    loaded = {name: load_drafter(folder, model.target) for name, folder in zip(names, folders, strict=True) if folder}
    if also_without_selector:
        loaded[f"{names[0]}, no selector"] = load_drafter(first, model.target, selects=False)
    return evaluate(model, loaded, files, show)


def evaluate(
    model: LoadedModel, drafters: Mapping[str, Drafter], files: Mapping[str, Sequence[Request]], show: ShowProgress
) -> Evaluation:
    every = [request for requests in files.values() for request in requests]
    room = max(len(each.prompt) + (each.max_tokens or 0) for each in every)
    models = [replace(model, drafter=drafter) for drafter in drafters.values()]
    # All copy, as workers do, so that a drafter is not credited with what copying gains without it.
    served = [replace(model, drafter=None), *models]
    engines = [Engine(each, 1, room, costs=profiling.measure(each)) for each in served]
    for engine in engines:
        run(engine, [replace(every[0], max_tokens=WARM_UP_TOKENS)])

    figures, done = [], 0
    for name, requests in files.items():
        timed: list[list[Run]] = [[] for _ in engines]
        for turn, request in enumerate(requests):
            show((done + turn) / len(every))
            # Each goes first as often as any other, so that a machine whose speed drifts favours none.
            for index in range(turn, turn + len(engines)):
                timed[index % len(engines)] += run(engines[index % len(engines)], [request])
        done += len(requests)
        cache_tokens = min(_COUNTED_AT_ONCE * room, max(room, model.context_length))
        counted = [run(Engine(each, _COUNTED_AT_ONCE, cache_tokens), requests) for each in models]
        figures.append(
            _figures(name, requests, timed[0], dict(zip(drafters, zip(timed[1:], counted, strict=True), strict=True)))
        )
    show(1)
    target = model.target
    return Evaluation(
        figures, str(target.device), target.kernels.precision, torch.get_num_threads(), target.is_batch_invariant
    )


def _figures(
    name: str, requests: Sequence[Request], plain: list[Run], drafted: Mapping[str, tuple[list[Run], list[Run]]]
) -> FileFigures:
    """One file's figures. For each drafter, `drafted` has the timed runs and those that verified whole blocks."""
    require_decoding(plain)
    bootstrap = Bootstrap(len(requests))
    estimate = bootstrap.estimate

    def speed(runs: list[Run]) -> Values:
        return bootstrap.ratio((each.decoded for each in runs), (each.decode_seconds for each in runs))

    speeds = [speed(timed) for timed, _ in drafted.values()]

    def of_drafter(name: str, timed: list[Run], counted: list[Run]) -> DrafterFigures:
        identical = sum(a.answer == b.answer == c.answer for a, b, c in zip(plain, timed, counted, strict=True))
        histograms = [each.speculation.histogram for each in counted]
        passes = [sum(each) for each in histograms]
        reaching = ([sum(each[position:]) for each in histograms] for position in range(1, len(histograms[0])))
        return DrafterFigures(
            name,
            acceptance_length=estimate(bootstrap.ratio((each.decoded for each in counted), passes)),
            acceptance_by_position=[estimate(bootstrap.ratio(each, passes), most=1) for each in reaching],
            tokens_per_second=estimate(speed(timed)),
            speedup=estimate(speed(timed) / speed(plain)),
            over_first=estimate(speed(timed) / speeds[0]),
            identical_outputs=identical / len(plain),
        )

    tokens = sum(len(each.answer) for each in plain)
    repeats = [count_repeats(request.prompt, each.answer) for request, each in zip(requests, plain, strict=True)]
    return FileFigures(
        name,
        prompts=len(requests),
        generated_tokens=tokens,
        repeated_share=round(sum(repeated for repeated, _ in repeats) / tokens, 4),
        copied_share=round(sum(copied for _, copied in repeats) / tokens, 4),
        plain_tokens_per_second=estimate(speed(plain)),
        drafters=[of_drafter(name, *runs) for name, runs in drafted.items()],
        first_over_second=estimate(speeds[0] / speeds[1]) if len(speeds) > 1 else None,
    )


def count_repeats(prompt: Sequence[int], answer: Sequence[int]) -> tuple[int, int]:
    """How many of an answer's phrases repeat an earlier one, and how many of the others are in its prompt."""
    own, given = _phrases(answer), set(_phrases(prompt))
    return len(own) - len(set(own)), len(set(own) & given)


def _phrases(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[end - _PHRASE_TOKENS : end]) for end in range(_PHRASE_TOKENS, len(tokens) + 1)]


def _names(sources: Sequence[str]) -> list[str]:
    """A label for each source: its last part, unless that would give two the same label."""
    short = [Path(each).absolute().name for each in sources]
    return short if len(set(short)) == len(short) else [f"{number}: {each}" for number, each in enumerate(sources, 1)]
