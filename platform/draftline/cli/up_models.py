"""The models of `draftline up --model A --model B`, and which of its options each one gets."""

import shlex
import sys
from collections.abc import Sequence

import msgspec
import typer

from draftline.cli import options, serve, worker
from draftline.core.errors import DraftlineError
from draftline_inference.core.defaults import DEFAULT_MODEL, SMALL_EMBEDDING_MODEL, served_name
from draftline_inference.hosting.launch import Launch


def launches(context: typer.Context, models: Sequence[str]) -> list[Launch]:
    """A worker for each model, or for the preset, each on a port of its own."""
    ports: set[int] = set()
    while len(ports) < len(models):
        ports.add(serve.free_port())

    def engine_options(model: str, **changes: object) -> worker.EngineOptions:
        own = {"model": model, "host": "127.0.0.1", "port": ports.pop()}
        return msgspec.convert(context.params | own | changes, worker.EngineOptions)

    if context.params["preset"] is not None:
        return [worker.vllm_launch(context, engine_options(models[0]))]
    if twice := next((model for model in models if models.count(model) > 1), None):
        raise DraftlineError(f"--model {twice} is given twice. Give it once.")
    kinds = {model: worker.kind_of(model) for model in models}
    withheld: dict[str, str | None] = {}  # from the models that embed or rerank
    if len(models) > 1:
        _refuse_ambiguous(context, [model for model, kind in kinds.items() if kind == "generation"])
        withheld = {"name": None, "drafter": None, "precision": "auto"}
    planned = [
        worker.torch_launch(engine_options(model, **({} if kind == "generation" else withheld)), kind)
        for model, kind in kinds.items()
    ]
    _refuse_shared_names(models, planned)
    return planned


def _refuse_ambiguous(context: typer.Context, generators: Sequence[str]) -> None:
    remedy = "Leave it out, or run that model with `draftline worker --join`."
    if not generators:
        why = f"is for the model that generates text, when there are several models, and none of these does. {remedy}"
        options.refuse(context, ["name", "drafter", "precision"], why)
    elif len(generators) > 1:
        ambiguous = ["name"] if str(context.params["drafter"]).lower() == "none" else ["name", "drafter"]
        options.refuse(context, ambiguous, f"is for one model, and could mean {' or '.join(generators)}. {remedy}")


def _refuse_shared_names(models: Sequence[str], planned: Sequence[Launch]) -> None:
    named: dict[str, str] = {}
    for model, launch in zip(models, planned, strict=True):
        if (other := named.setdefault(launch.served_model.lower(), model)) != model:
            raise DraftlineError(
                f"{other} and {model} would both be named {launch.served_model}. Leave one out, or run it with "
                "`draftline worker --join` and another --name."
            )


def command_with_embeddings(context: typer.Context, planned: Sequence[Launch]) -> str | None:
    """This command with the small embedding model added, if its other options allow that."""
    if not planned or planned[0].engine != "torch":
        return None
    if options.typed(context, "name") and all(each.traits.get("kind") for each in planned):
        return None
    if any(each.served_model.lower() == served_name(SMALL_EMBEDDING_MODEL) for each in planned):
        return None
    kept = [] if options.typed(context, "model") else ["--model", DEFAULT_MODEL]
    given = [word for word in sys.argv[1:] if word != "--"]
    return shlex.join(["draftline", *given, *kept, "--model", SMALL_EMBEDDING_MODEL])
