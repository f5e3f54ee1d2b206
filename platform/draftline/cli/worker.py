"""`draftline worker`: serve one model, with the torch engine or vLLM."""

import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import msgspec
import typer
from msgspec.structs import asdict, replace

from draftline.cli.options import Host, Port, refuse, typed
from draftline.core import environment
from draftline.core.commands import DataDir, table
from draftline.core.errors import DraftlineError
from draftline_inference.checkpoints.config import read_drafter_config
from draftline_inference.checkpoints.kinds import Kind
from draftline_inference.core import threads
from draftline_inference.core.defaults import DEFAULT_MODEL, Precision, served_name
from draftline_inference.core.errors import InferenceError
from draftline_inference.core.ports import claim_port
from draftline_inference.hosting.address import is_loopback
from draftline_inference.hosting.launch import NO_KEY, Launch, SupervisorOptions
from draftline_inference.vllm_plugin.draftline_vllm.keys import own_key

if TYPE_CHECKING:
    from draftline_inference.vllm.plan import Plan

TORCH_CONCURRENCY = 8
RETRIEVAL_CONCURRENCY = 64  # of an embedding or reranking model, whose requests are short and share passes
# The options that only a model that generates text takes, each with the values that ask for nothing.
_FOR_GENERATION = {"drafter": (None, "none"), "precision": ("auto",), "drafts": ("adaptive",), "cache_tokens": (None,)}

Target = Annotated[str, typer.Option("--model", help="The target: a Hugging Face id or a folder.")]
Drafter = Annotated[
    str | None,
    typer.Option(help="A Hugging Face id, a folder, or none.", show_default="the shipped one, for its own target"),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[
    Precision, typer.Option(help="Of the torch engine. auto rounds no weight; int8 is faster, and changes answers.")
]
Drafts = Annotated[
    Literal["adaptive", "full"],
    typer.Option(help="adaptive also copies text, and checks only drafts that pay. full checks whole blocks."),
]
Concurrency = Annotated[
    int | None,
    typer.Option(
        min=1, help="Requests run at once; others wait.", show_default="8; 64 to embed or rerank; the preset's"
    ),
]
Name = Annotated[
    str | None, typer.Option(help="The model's name in requests.", show_default="from --model or --preset")
]
PresetName = Annotated[
    str | None, typer.Option("--preset", metavar="NAME|FILE", help="Serve with vLLM, as this preset says.")
]
NoPlugin = Annotated[
    bool, typer.Option("--no-plugin", help="Run vLLM without Draftline's plug-in, and so without its promises.")
]
VllmArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- VLLM_ARGUMENTS]", help="Passed to vLLM.", show_default=False)
]


class EngineOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `up` and `worker` that say what an engine serves, and where. The torch engine takes them all."""

    model: str
    drafter: str | None
    device: str
    precision: Precision
    drafts: str = "adaptive"
    cache_tokens: int | None = None
    name: str | None
    host: str
    port: int
    max_concurrency: int | None


def worker(
    context: typer.Context,
    vllm_arguments: VllmArguments = None,
    engine: Annotated[Literal["torch", "vllm"] | None, typer.Option(show_default="torch; vllm with a preset")] = None,
    preset: PresetName = None,
    no_plugin: NoPlugin = False,
    model: Annotated[
        str, typer.Option(help="A Hugging Face id or a folder: a model that generates text, embeds or reranks.")
    ] = DEFAULT_MODEL,
    drafter: Annotated[
        str | None,
        typer.Option(help="A Hugging Face id, a folder, or none.", show_default="the preset's, or the shipped one"),
    ] = None,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    drafts: Drafts = "adaptive",
    cache_tokens: Annotated[
        int | None,
        typer.Option(min=32, help="The cache that all requests share.", show_default="one context, if it fits"),
    ] = None,
    name: Name = None,
    host: Host = "127.0.0.1",
    port: Port = 8001,
    max_concurrency: Concurrency = None,
    join: Annotated[
        str | None, typer.Option(metavar="URL", help="Join a pool of this site, with DRAFTLINE_JOIN_TOKEN.")
    ] = None,
    advertise: Annotated[
        str | None, typer.Option(metavar="URL", envvar="DRAFTLINE_WORKER_URL", help="Where gateways reach this worker.")
    ] = None,
    drain_seconds: Annotated[int, typer.Option(min=0, help="How long running requests may delay a stop.")] = 300,
    ready_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Exists while the pool admits this worker, for a probe.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the engine's command, and stop.")] = False,
    list_presets: Annotated[bool, typer.Option("--list-presets", help="Print the presets, and stop.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Serve one model to the gateway: text with speculative decoding, embeddings or reranking."""
    # Until it serves there is nothing to clean up, and a KeyboardInterrupt inside an import is a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if list_presets:
        print(_list_presets())
        return
    if join is None:
        refuse(context, ["advertise", "ready_file"], "is for a worker that joins a pool. Add --join URL.")
    elif not join.strip():
        raise DraftlineError("--join is empty. Give the site's address, as in http://gateway:8000.")
    needs_key = environment.one_of("DRAFTLINE_ENV", "local", "production") == "production" and not is_loopback(host)
    if needs_key and not (dry_run or join or own_key()):  # one that joins may be given its pool's key
        raise DraftlineError(NO_KEY.format(host=host or "every address"))
    supervising = SupervisorOptions(
        join_url=join, advertise=advertise, drain_seconds=drain_seconds, ready_file=ready_file, needs_key=needs_key
    )

    options = msgspec.convert(context.params, EngineOptions)
    if engine == "vllm" or (engine is None and preset is not None):
        if dry_run:
            print(_vllm_plan(context, options, is_offline=True).printable)
            return
        _supervise(vllm_launch(context, options), supervising)

    refuse(context, ["preset"], "is for vLLM. Leave out --engine torch.")
    refuse_vllm_options(context)
    if dry_run:  # it asks the Hub nothing, so the command is left to find the model's kind
        print(shlex.join(_torch_command(options)))
    elif join:
        _supervise(torch_launch(options, kind_of(options.model)), supervising)
    else:
        _serve_with_torch(options)


def refuse_vllm_options(context: typer.Context) -> None:
    refuse(context, ["vllm_arguments", "no_plugin"], "can only be for vLLM. Choose a --preset, or leave it out.")


def vllm_launch(context: typer.Context, options: EngineOptions) -> Launch:
    from draftline_inference.vllm import checks  # slow to load

    return checks.checked_launch(_vllm_plan(context, options))


def _vllm_plan(context: typer.Context, options: EngineOptions, *, is_offline: bool = False) -> "Plan":
    from draftline_inference.vllm import plan, preset

    refuse(context, ["device"], "is for the torch engine. Choose vLLM's GPUs with CUDA_VISIBLE_DEVICES.")
    refuse(context, ["precision", "drafts", "cache_tokens"], "is for the torch engine. A preset sets vLLM's.")
    if context.params["preset"] is not None:
        refuse(context, ["model"], "conflicts with --preset, which names the model. Give only one of them.")
        default_name, chosen = preset.choose(context.params["preset"])
    elif typed(context, "model"):
        kind: Kind = "generation"
        if not is_offline or Path(options.model).is_dir():
            with suppress(InferenceError):  # the plan's own checks explain a checkpoint that cannot be read
                kind = kind_of(options.model)
        default_name, chosen = served_name(options.model), preset.Preset(model=options.model, kind=kind)
    else:
        raise DraftlineError("--engine vllm needs --preset or --model. See --list-presets.")
    return plan.make(
        chosen,
        name=options.name or default_name,
        host=options.host,
        port=options.port,
        drafter=options.drafter,
        max_concurrency=options.max_concurrency,
        arguments=context.params["vllm_arguments"] or (),
        has_plugin=not context.params["no_plugin"],
        is_offline=is_offline,
    )


def kind_of(model: str) -> Kind:
    from draftline_inference.checkpoints import hub  # slow to load

    return hub.find_kind(model)


def torch_launch(options: EngineOptions, kind: Kind) -> Launch:
    """The torch engine as a child process, which is this command without --join."""
    generates = kind == "generation"
    for option, harmless in _FOR_GENERATION.items():
        if not generates and getattr(options, option) not in harmless:
            raise DraftlineError(
                f"--{option.replace('_', '-')} is for a model that generates text, and {options.model} "
                f"{'reranks' if kind == 'rerank' else 'makes embeddings'}. Leave it out."
            )
    name = options.name or served_name(options.model)
    max_concurrency = options.max_concurrency or (TORCH_CONCURRENCY if generates else RETRIEVAL_CONCURRENCY)

    def with_drafter(folder: Path) -> Launch:
        read_drafter_config(folder)
        return torch_launch(replace(options, drafter=str(folder)), kind)

    return Launch(
        engine="torch",
        command=_torch_command(replace(options, name=name, max_concurrency=max_concurrency)),
        host=options.host,
        port=options.port,
        served_model=name,
        max_concurrency=max_concurrency,
        traits={} if generates else {"kind": kind},
        with_drafter=with_drafter if generates else None,
    )


def _torch_command(options: EngineOptions) -> list[str]:
    command = [sys.executable, "-P", "-m", "draftline", "worker"]
    for option, value in asdict(options).items():
        command += [] if value is None else [f"--{option.replace('_', '-')}", str(value)]
    return command


def _serve_with_torch(options: EngineOptions) -> None:
    threads.limit_spinning()
    with claim_port(options.host, options.port) as listener:
        launch = torch_launch(options, kind := kind_of(options.model))
        if kind == "generation":
            from draftline_inference.engine.model import load_model
            from draftline_inference.worker.server import serve

            model = load_model(options.model, options.drafter, options.device, options.precision, options.cache_tokens)
            serve(model, listener, launch.served_model, launch.max_concurrency, adapts=options.drafts == "adaptive")
        else:
            from draftline_inference.retrieval import server
            from draftline_inference.retrieval.model import load_retrieval_model

            loaded = load_retrieval_model(options.model, options.device)
            server.serve(loaded, listener, launch.served_model, launch.max_concurrency)


def _supervise(launch: Launch, options: SupervisorOptions) -> NoReturn:
    from draftline_inference.hosting import supervisor

    raise typer.Exit(supervisor.run(launch, options))


def _list_presets() -> str:
    from draftline_inference.vllm import preset as presets

    loaded = {name: presets.load(path) for name, path in presets.files().items()}
    rows = [
        {
            "preset": name,
            "model": each.model,
            "GPUs": f"{each.gpus} x {each.hardware}" if each.hardware else each.gpus,
            "context": each.context_length or "its own",
            "at once": each.max_concurrency,
            "drafter": (each.speculation.drafter or each.speculation.method) if each.speculation else "none",
        }
        for name, each in loaded.items()
    ]
    return table(rows)
