"""Turns a preset and an admin's changes into the command and the environment that start vLLM."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from draftline_inference import vllm_plugin
from draftline_inference.core.defaults import SHIPPED, SHIPPED_DRAFTER
from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting.launch import Launch
from draftline_inference.vllm import failures, options
from draftline_inference.vllm.options import Options
from draftline_inference.vllm.preset import Preset, SpeculationSettings
from draftline_inference.vllm_plugin.draftline_vllm.keys import own_key

USUAL_DRAFT_TOKENS = 7  # for a drafter whose block is not known
MOST_IMAGES = 100  # in a request, as many as the API takes
_WHOLE_BLOCK = 2**31  # stands for the draft length until the drafter's block is known
_BY_BATCH = "num_speculative_tokens_per_batch_size"

_SECRET = re.compile(r'("[^"]*(?:secret|password|credential)[^"]*":|"[^"]*(?:token|key)":)"(?:[^"\\]|\\.)*"', re.I)
_DEFAULT_VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_MAX_STOP_STRINGS": "16",  # as many as the API takes
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # where the supervisor looks for the cause of a failure
}


@dataclass(frozen=True)
class Plan:
    launch: Launch
    target: str
    options: Options
    speculation_asked: Options  # before the draft length was fitted to the drafter's block
    has_plugin: bool

    @property
    def printable(self) -> str:
        """The command with its secrets hidden. Keys go by the environment, but an admin's own option can hold one."""
        words = (re.sub(r"://[^/@\s\"]+@", "://***@", word) for word in self.launch.command)
        return shlex.join(_SECRET.sub(r'\1"***"', word) for word in words)


def make(
    preset: Preset,
    *,
    name: str,
    host: str,
    port: int,
    drafter: str | None = None,
    max_concurrency: int | None = None,
    arguments: Sequence[str] = (),
    has_plugin: bool = True,
    is_offline: bool = False,
) -> Plan:
    """Plan a launch. With no draft length stated, it reads the drafter's block: from the Hub too, unless offline."""
    of_preset, extra = options.from_table(preset.vllm), options.from_words(arguments)
    options.check_own(of_preset)
    options.check_own(extra)
    if max_concurrency and "max-num-seqs" in extra:
        raise InferenceError("--max-concurrency sets vLLM's --max-num-seqs. Give only one of them.")
    changes = extra.pop("speculative-config", {})
    speculation = _speculation(preset.speculation, of_preset.pop("speculative-config", {}), drafter, changes)
    program, target = _expanded(os.environ.get("DRAFTLINE_VLLM") or "vllm"), _expanded(preset.model)
    chosen = options.merged(_basics(preset, name, host, port), of_preset)
    if speculation:
        if preset.kind != "generation":
            raise InferenceError(f"A drafter is for a model that generates text, and {name} does not. Leave it out.")
        options.check_speculation(speculation)
        most = None
        if speculation.get("num_speculative_tokens") == _WHOLE_BLOCK:
            can_read = not is_offline or Path(speculation.get("model") or target).is_dir()
            most = (can_read and _longest_draft(speculation, target)) or USUAL_DRAFT_TOKENS
        chosen |= _speculating(speculation, most)
    chosen = options.merged(chosen, {**extra, "max-num-seqs": max_concurrency} if max_concurrency else extra)
    launch = Launch(
        engine="vllm",
        command=_command(program, target, chosen, has_plugin),
        environment=_environment(program, preset.environment, has_plugin),
        host=host,
        port=port,
        served_model=name,
        max_concurrency=_count(chosen, "max-num-seqs") * _count(chosen, "data-parallel-size"),
        # vLLM also takes 64k and auto. Those are checked once it has loaded.
        context_length=int(length) if (length := str(chosen.get("max-model-len"))).isdecimal() else None,
        gpus=math.prod(_count(chosen, size) for size in options.PARALLEL_SIZES),
        traits=_traits(preset, chosen),
        remedy_for=failures.remedy_for,
        rereads_keys=has_plugin,
    )
    return Plan(launch, target, chosen, speculation, has_plugin)


def with_drafter(plan: Plan, folder: Path) -> Plan:
    """The plan with a rolled-out drafter in place of whatever it had, drafting no more than its block holds."""
    # These chose the former drafter's files.
    dropped = ("revision", "code_revision", "subfolder", "quantization")
    former = {name: value for name, value in plan.speculation_asked.items() if name not in dropped}
    speculation = _speculation(None, former, str(folder), {})
    unstated = USUAL_DRAFT_TOKENS if speculation.get("num_speculative_tokens") == _WHOLE_BLOCK else None
    chosen = plan.options | _speculating(speculation, _longest_draft(speculation, plan.target) or unstated)
    command = _command(plan.launch.command[0], plan.target, chosen, plan.has_plugin)
    return replace(plan, launch=replace(plan.launch, command=command), options=chosen, speculation_asked=speculation)


def _command(program: str, target: str, chosen: Options, has_plugin: bool) -> list[str]:
    if has_plugin:
        # Ours come last: the outermost middleware, and the final say on the logits.
        chosen = options.with_item(chosen, "middleware", "draftline_vllm.middleware.WorkerRoutes")
        if "speculative-config" in chosen:
            options.check_raw_logprobs(chosen)
            chosen = options.with_item(chosen, "logits-processors", "draftline_vllm.sampling:SeededDraw")
    return [program, "serve", target, *options.to_words(chosen)]


def _longest_draft(speculation: Options, target: str) -> int | None:
    """The most tokens that the drafter can draft, if it says."""
    from draftline_inference.vllm import model_config  # the hub's client is slow to load

    source = str(speculation.get("model") or target)
    config = model_config.config_of(source, speculation.get("revision"), speculation.get("subfolder"))
    try:
        return model_config.most_draft_tokens(model_config.drafter(config))
    except (TypeError, ValueError):
        raise InferenceError("The drafter's config.json is malformed. Correct it, or download it again.") from None


def _speculating(speculation: Options, most: int | None) -> Options:
    """vLLM's options for this speculation, with no draft longer than `most`."""
    fitted = dict(speculation)
    try:
        if most:
            fitted["num_speculative_tokens"] = min(most, fitted.get("num_speculative_tokens", most))
        if (steps := fitted.get(_BY_BATCH)) and (longest := fitted.get("num_speculative_tokens")):
            fitted[_BY_BATCH] = [[start, end, min(longest, tokens)] for start, end, tokens in steps]
    except (TypeError, ValueError):
        raise InferenceError("vLLM's --speculative-config has a draft length that is no number. Correct it.") from None
    # The metrics flag is set here, as vLLM refuses it without a drafter.
    return {"speculative-config": fitted, "per-request-spec-decode-metrics": "summary"}


def _basics(preset: Preset, name: str, host: str, port: int) -> Options:
    sizes = preset.parallelism
    return {
        "served-model-name": name,
        "host": host,
        "port": port,
        "tensor-parallel-size": sizes.tensor,
        **({"pipeline-parallel-size": sizes.pipeline} if sizes.pipeline > 1 else {}),
        **({"data-parallel-size": sizes.data} if sizes.data > 1 else {}),
        "max-model-len": preset.context_length,
        "max-num-seqs": preset.max_concurrency,
        **(_generating(preset) if preset.kind == "generation" else {"runner": "pooling"}),
        "disable-uvicorn-access-log": True,  # it would have a line for each health check
        "chat-template": preset.chat_template,
        # The gateway sends images as data. vLLM would fetch any URL, unless it has a list that leaves the host out.
        "allowed-media-domains": "none.invalid",
    }


def _generating(preset: Preset) -> Options:
    return {
        # The checkpoint's own defaults would apply unseen. The gateway sends the published ones with each request.
        "generation-config": "vllm",
        "enable-prefix-caching": True,
        "enable-prompt-tokens-details": True,
        "limit-mm-per-prompt": {"image": MOST_IMAGES, "video": 0, "audio": 0} if preset.image_tokens else None,
        "reasoning-parser": preset.parsers.reasoning,
        **({"enable-auto-tool-choice": True, "tool-call-parser": preset.parsers.tools} if preset.parsers.tools else {}),
    }


def _speculation(
    stated: SpeculationSettings | None, of_preset: Options, drafter: str | None, changes: Options
) -> Options:
    if drafter and ("model" in changes or "method" in changes or (drafter.lower() == "none" and changes)):
        raise InferenceError(f"--drafter {drafter} conflicts with vLLM's --speculative-config. Give only one of them.")
    if drafter and drafter.lower() == "none":
        return {}
    config = options.merged(_stated(stated) if stated else {}, of_preset)
    if drafter:
        changes = {**changes, "method": "dflash", "model": _drafter_source(drafter)}
    if changes.get("method", config.get("method")) != config.get("method"):
        # One method's settings are wrong for another.
        is_dflash = changes["method"] == "dflash"
        config = _stated(SpeculationSettings(under_load=((9, 5), (17, 3)))) if is_dflash else {}
    return options.merged(config, changes)


def _stated(speculation: SpeculationSettings) -> Options:
    draft_tokens = speculation.draft_tokens or _WHOLE_BLOCK
    config: Options = {"method": speculation.method, "num_speculative_tokens": draft_tokens}
    if speculation.drafter:
        config["model"] = _drafter_source(speculation.drafter)
    if speculation.under_load:
        steps = [(1, draft_tokens), *speculation.under_load]
        # vLLM carries the last range on to the largest batch.
        ends = [start - 1 for start, _ in steps[1:]] + [steps[-1][0]]
        config[_BY_BATCH] = [[start, end, tokens] for (start, tokens), end in zip(steps, ends, strict=True)]
    return config


def _traits(preset: Preset, chosen: Options) -> dict[str, Any]:
    quantization = str(chosen.get("quantization") or preset.quantization)
    if preset.kind != "generation":
        length = {"dimensions": preset.dimensions} if preset.dimensions else {}
        return {"kind": preset.kind, **length, "quantization": quantization, "thinking_switch": ""}
    speculation = chosen.get("speculative-config", {})
    drafter = str(speculation.get("model") or speculation.get("method") or "")
    sampling = msgspec.structs.asdict(preset.sampling)
    return {
        "quantization": quantization,
        **_image_traits(preset, chosen),
        # Callers see this, and a folder's path is no business of theirs.
        "drafter": Path(drafter).resolve().name if drafter.startswith(("/", ".")) else drafter,
        "default_parameters": {name: value for name, value in sampling.items() if value is not None},
        "thinking_switch": preset.thinking.switch,
        "reasoning_efforts": list(preset.thinking.efforts),
    }


def _image_traits(preset: Preset, chosen: Options) -> dict[str, int]:
    """`image_tokens`, if it is known. An admin's option can switch off a model's image input."""
    limits = chosen.get("limit-mm-per-prompt")
    limit = limits.get("image") if isinstance(limits, dict) else None
    if chosen.get("language-model-only") or (limit.get("count") if isinstance(limit, dict) else limit) == 0:
        return {"image_tokens": 0}
    return {"image_tokens": preset.image_tokens} if preset.image_tokens else {}


def _count(chosen: Options, name: str) -> int:
    text = str(chosen.get(name, 1))
    if not text.isdecimal() or int(text) < 1:
        raise InferenceError(f"vLLM's --{name} is {text}. Give a whole number of 1 or more.")
    return int(text)


def _drafter_source(name: str) -> str:
    return str(SHIPPED_DRAFTER) if name == SHIPPED and not Path(name).is_dir() else _expanded(name)


def _expanded(source: str) -> str:
    return str(Path(source).expanduser()) if source.startswith("~/") else source


def _environment(program: str, of_preset: Mapping[str, str], has_plugin: bool) -> dict[str, str]:
    """vLLM's variables, on top of ours. One that is already set beats the preset's, which beats a default."""
    variables = {name: value for name, value in {**_DEFAULT_VARIABLES, **of_preset}.items() if name not in os.environ}

    def put_first(name: str, folder: Path) -> None:
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name) or os.environ.get(name)]))

    if found := shutil.which(program):  # it compiles kernels with the `ninja` of its own environment
        put_first("PATH", Path(found).resolve().parent)
    if has_plugin:
        put_first("PYTHONPATH", Path(vllm_plugin.__file__).parent)
        variables["VLLM_USE_RUST_FRONTEND"] = "0"  # that server runs no middleware, so it would ask for no key
    if own_key():  # beside the plug-in's guard, vLLM's own would refuse a key that has been rotated
        variables["VLLM_API_KEY"] = "" if has_plugin else own_key()
    return variables
