"""The one worker behind `draftline up`: the torch engine, vLLM, or a server that is already running."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from draftline.cli import ports, presets
from draftline.cli.worker import TORCH_CONCURRENCY
from draftline.core.errors import DraftlineError
from draftline_inference.defaults import served_name
from draftline_inference.networks.config import read_drafter_config
from draftline_inference.vllm import plan


@dataclass(frozen=True, kw_only=True)
class UpWorker:
    url: str
    name: str  # on offer
    served_model: str
    max_concurrency: int
    arguments: Sequence[str] = ()  # of `draftline`; none for a server that we do not start
    # On top of the server's own entry at /v1/models.
    described: Mapping[str, Any] = field(default_factory=dict)
    context_length: int | None = None  # as the admin gave it
    device: str = ""  # empty if the server's /health says
    # Raises InferenceError for a drafter's folder that the engine is sure to refuse.
    check_drafter: Callable[[Path], object] = read_drafter_config


def torch(
    model: str, drafter: str | None, device: str, precision: str, name: str | None, max_concurrency: int | None
) -> UpWorker:
    port, name, slots = ports.free_port(), name or served_name(model), max_concurrency or TORCH_CONCURRENCY
    options = _words(
        port=port, name=name, max_concurrency=slots, model=model, device=device, precision=precision, drafter=drafter
    )
    url = ports.local_url("127.0.0.1", port)
    return UpWorker(url=url, name=name, served_model=name, max_concurrency=slots, arguments=["worker", *options])


def vllm(
    preset: str,
    drafter: str | None,
    name: str | None,
    max_concurrency: int | None,
    arguments: Sequence[str],
    no_plugin: bool,
) -> UpWorker:
    port, (default_name, chosen) = ports.free_port(), presets.chosen(preset)
    name = name or default_name
    planned = plan.make(
        chosen,
        name=name,
        host="127.0.0.1",
        port=port,
        drafter=drafter,
        max_concurrency=max_concurrency,
        arguments=arguments,
        has_plugin=not no_plugin,
    )
    launch = planned.launch

    def check_drafter(folder: Path) -> None:
        from draftline_inference.vllm import checks  # slow to load

        checks.launch_with_drafter(planned, folder)

    # The gateway stops first, and finishes its requests, so there is nothing to drain.
    options = _words(
        port=port, name=name, max_concurrency=max_concurrency, preset=preset, drafter=drafter, drain_seconds=0
    )
    return UpWorker(
        url=ports.local_url(launch.host, port),
        name=name,
        served_model=name,
        max_concurrency=launch.max_concurrency,
        arguments=["worker", *options, *(["--no-plugin"] if no_plugin else []), "--", *arguments],
        described=launch.traits,
        check_drafter=check_drafter,
        device=f"vLLM on {launch.gpus} GPU{'' if launch.gpus == 1 else 's'}",
    )


def refuse_if_in_a_pool(address: str) -> None:
    """Before it is sent the default key: that pool may have its own. Django must be set up."""
    from draftline.core import startup
    from draftline.fleet import embedded, offers

    startup.migrate()
    embedded.check_address(offers.clean_address(address))


def running(
    address: str, model: str | None, name: str | None, max_concurrency: int | None, context_length: int | None
) -> UpWorker:
    """Django must be set up."""
    from draftline.fleet import offers, probe

    url = offers.clean_address(address)
    if not (served := probe.served_models(url)):
        raise DraftlineError(f"{served.failure} Check --worker-url, and that the server has finished loading.")
    if model is None and len(served) == 1:
        [model] = served
    if model is None or model not in served:
        raise DraftlineError(f"{url} serves {', '.join(served)}. Choose one with --model.")
    own_length = served[model].get("max_model_len")
    if not (isinstance(own_length, int) and own_length > 1):
        if context_length is None:
            raise DraftlineError(f"{url} does not say how long its context is. Give it with --context-length.")
        own_length = context_length
    if context_length and context_length > own_length:
        raise DraftlineError(f"{url} takes only {own_length} tokens. Lower --context-length, or leave it out.")
    return UpWorker(
        url=url,
        name=name or _name_for(model),
        served_model=model,
        max_concurrency=max_concurrency or 0,
        described={**served[model], "max_model_len": own_length},
        context_length=context_length,
        device=f"the server at {url}",
    )


def _name_for(served_model: str) -> str:
    """A server often names its model by a file's path, which callers should not see."""
    if served_model.startswith(("/", ".", "~")) or served_model.endswith(".gguf"):
        served_model = served_model.rstrip("/").rpartition("/")[2].removesuffix(".gguf").lower()
    return re.sub(r"[^A-Za-z0-9._:/-]+", "-", served_model).strip("._:/-")[:100] or "model"


def _words(**options: object) -> list[str]:
    given = {name.replace("_", "-"): value for name, value in options.items() if value is not None}
    return [word for name, value in given.items() for word in (f"--{name}", str(value))]
