"""The options that `add-pool` and `set-pool` share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from draftline import startup
from draftline.errors import DraftlineError
from draftline_billing.money import parse_usd

Settings = dict[str, Any]  # by the names of a pool's fields

_MODEL, _ROUTING, _SCALING = "What its workers serve", "Routing", "Scaling and cost"


def _text(panel: str, about: str, metavar: str = "TEXT") -> Any:
    return typer.Option(metavar=metavar, help=about, rich_help_panel=panel)


def _number(panel: str, about: str, metavar: str = "N") -> Any:
    return _text(panel, about, metavar)  # the pool checks its bounds


def _given(
    served_model: Annotated[str | None, _text(_MODEL, "The model's name on its workers. Others are refused.")] = None,
    quantization: Annotated[str | None, _text(_MODEL, "How the weights are stored, as in fp8.")] = None,
    drafter: Annotated[str | None, _text(_MODEL, "Its name, as /v1/models shows it.")] = None,
    defaults: Annotated[
        str | None, _text(_MODEL, "Sampling settings, as in temperature=0.6,top_k=20.", "NAME=VALUE,...")
    ] = None,
    parameters: Annotated[
        str | None, _text(_MODEL, "What its workers honour. Empty: all that vLLM does.", "NAME,...")
    ] = None,
    thinking_switch: Annotated[
        str | None, _text(_MODEL, "The chat template's variable for thinking. Empty: it has none.")
    ] = None,
    reasoning_efforts: Annotated[
        str | None, _text(_MODEL, "The levels that the chat template takes.", "LEVEL,...")
    ] = None,
    weight: Annotated[int | None, _number(_ROUTING, "Its share of a model's new conversations.")] = None,
    fallback: Annotated[
        bool | None, typer.Option(help="Take only what the model's other pools cannot.", rich_help_panel=_ROUTING)
    ] = None,
    dedicate_to: Annotated[str | None, _text(_ROUTING, "Let no other organisation use it.", "ORG")] = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="Let every organisation use it.", rich_help_panel=_ROUTING)
    ] = False,
    share_cache: Annotated[
        bool | None,
        typer.Option(
            help="Take servers on which organisations can detect each other's prompts.", rich_help_panel=_ROUTING
        ),
    ] = None,
    twin: Annotated[
        str | None, _text(_ROUTING, "A pool with no drafter, for requests that switch it off. Empty: none.", "POOL")
    ] = None,
    paid_weight: Annotated[
        int | None, _number(_ROUTING, "A paying organisation's turns in the queue, for each of another's.")
    ] = None,
    kept_for_paid: Annotated[
        int | None, _number(_ROUTING, "The share of its slots that only paying organisations fill.", "PERCENT")
    ] = None,
    silence_seconds: Annotated[
        int | None, _number(_ROUTING, "A request fails if a worker sends nothing for this long.")
    ] = None,
    min_workers: Annotated[int | None, _number(_SCALING, "The fewest that it wants.")] = None,
    max_workers: Annotated[int | None, _number(_SCALING, "The most that it wants. With 0, nothing scales it.")] = None,
    target_load: Annotated[
        int | None, _number(_SCALING, "The share of its slots that requests should fill.", "PERCENT")
    ] = None,
    worker_concurrency: Annotated[int | None, _number(_SCALING, "A worker's slots, while none says.")] = None,
    gpus_per_worker: Annotated[int | None, _number(_SCALING, "For a worker that does not say.")] = None,
    gpu_hour_cost: Annotated[str | None, _text(_SCALING, "What one GPU costs for an hour.", "USD")] = None,
) -> Settings:
    if dedicate_to is not None and shared:
        raise DraftlineError("Give --dedicate-to or --shared, not both.")
    typed = {
        "served_model": served_model,
        "quantization": quantization,
        "drafter": drafter,
        "default_parameters": None if defaults is None else dict(map(_default, _listed(defaults))),
        "supported_parameters": None if parameters is None else _listed(parameters),
        "thinking_switch": thinking_switch,
        "reasoning_efforts": None if reasoning_efforts is None else _listed(reasoning_efforts),
        "weight": weight,
        "is_fallback": fallback,
        "share_cache": share_cache,
        "paid_weight": paid_weight,
        "kept_for_paid_percent": kept_for_paid,
        "silence_seconds": silence_seconds,
        "min_workers": min_workers,
        "max_workers": max_workers,
        "target_load_percent": target_load,
        "worker_concurrency": worker_concurrency,
        "gpus_per_worker": gpus_per_worker,
        "gpu_hour_cost_nanos": None if gpu_hour_cost is None else parse_usd(gpu_hour_cost, allow_zero=True),
    }
    settings: Settings = {field: value for field, value in typed.items() if value is not None}
    startup.open_database()
    from draftline.accounts import organisations
    from draftline.fleet import offers

    if dedicate_to is not None or shared:
        settings["dedicated_to"] = None if dedicate_to is None else organisations.find(dedicate_to)
    if twin is not None:
        settings["twin"] = offers.find_pool(twin) if twin else None
    return settings


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Typer cannot share options. This shows it those of `_given` in place of a command's first parameter.

    The command runs with the database open.
    """
    shared = inspect.signature(_given).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(_given(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _listed(typed: str) -> list[str]:
    return [item.strip() for item in typed.split(",") if item.strip()]


def _default(typed: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in typed.partition("="))
    try:
        return name, int(value) if name == "top_k" else float(value)
    except ValueError:
        raise DraftlineError(f"{typed!r} is not a setting and its value. Write it as in temperature=0.6.") from None
