"""Finds in seconds what vLLM would find after minutes of loading weights, or never."""

import re
import shutil
import subprocess
from dataclasses import replace

from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.hosting.launch import Launch
from draftline_inference.vllm import model_config, options
from draftline_inference.vllm.failures import INSTALL, VLLM_VERSION
from draftline_inference.vllm.model_config import Config
from draftline_inference.vllm.plan import Plan, with_drafter

QUANTIZED_HEAD_SINCE = (0, 35)  # the first builds with DFlash2 refused one, and no release in between was checked
VERSION_SECONDS = 180  # vLLM imports torch before it answers


def before_loading(plan: Plan) -> None:
    program = plan.launch.command[0]
    if not shutil.which(program):
        raise InferenceError(
            f"Cannot find the program {program}. {INSTALL}, then put its `vllm` on PATH or name it in DRAFTLINE_VLLM."
        )
    speculation = plan.options.get("speculative-config", {})
    # With no method, vLLM guesses it from the drafter.
    if speculation.get("method", "dflash") != "dflash" or not (speculation.keys() & {"model", "subfolder"}):
        return
    revision, name = plan.options.get("revision"), str(speculation.get("model") or plan.target)
    target = model_config.config_of(str(plan.options.get("hf-config-path") or plan.target), revision)
    target = options.merged(target, plan.options.get("hf-overrides", {}))
    drafter = model_config.config_of(name, speculation.get("revision"), speculation.get("subfolder"))
    try:
        kind = f"{drafter.get('architectures')} {drafter.get('speculators_model_type')}".lower()
        if "dflash" not in kind and "dflash_config" not in drafter:
            if "method" not in speculation:
                return
            raise InferenceError(f"{name} is not a DFlash or DFlash2 drafter. Name one, or use --drafter none.")
        drafter = model_config.drafter(drafter)
        if mismatch := _mismatch(drafter, model_config.language_model(target)):
            raise InferenceError(
                f"The drafter {name} does not fit {plan.target}: {mismatch}. "
                "Name one that was trained for this target with --drafter, or use --drafter none."
            )
        _check_block(name, drafter, speculation.get("num_speculative_tokens"))
        if "dflash2" in kind and model_config.has_quantized_head(plan.target, revision, target):
            _check_version(program, plan.target)
    except (TypeError, AttributeError) as error:
        raise InferenceError(
            f"A config file of {name} or {plan.target} is malformed ({first_line(error)}). Download or copy it again."
        ) from None


def checked_launch(plan: Plan) -> Launch:
    """The plan's launch, once it has passed the checks. A drafter that is rolled out to it must pass them too."""
    before_loading(plan)
    return replace(plan.launch, with_drafter=lambda folder: checked_launch(with_drafter(plan, folder)))


def _mismatch(drafter: Config, target: Config) -> str | None:
    layers = target.get("num_hidden_layers")
    for what, expected, found in (
        ("a vocabulary of", drafter.get("vocab_size"), target.get("vocab_size")),
        (
            "a hidden size of",
            drafter.get("target_hidden_size") or drafter.get("hidden_size"),
            target.get("hidden_size"),
        ),
        ("a layer count of", drafter.get("num_target_layers"), layers),
    ):
        if expected and found and expected != found:
            return f"it expects {what} {expected}, and the target's is {found}"
    if layers and (beyond := [layer for layer in drafter.get("target_layer_ids") or () if layer >= layers]):
        return f"it reads layer {beyond[0]}, and the target's last is {layers - 1}"
    return None


def _check_block(name: str, drafter: Config, draft_tokens: object) -> None:
    most = model_config.most_draft_tokens(drafter)
    if most is not None and isinstance(draft_tokens, int) and draft_tokens > most:
        raise InferenceError(
            f"The drafter {name} was trained to draft {most} tokens, not {draft_tokens}. "
            f"Lower the preset's draft_tokens, or add -- --speculative-config.num_speculative_tokens {most}."
        )


def _check_version(program: str, target: str) -> None:
    try:
        printed = subprocess.run(
            [program, "--version"], capture_output=True, text=True, errors="replace", timeout=VERSION_SECONDS
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        printed = ""
    # vLLM's log shares this output.
    if not (version := re.search(r"^(\d+)\.(\d+)\S*$", printed, re.MULTILINE)):
        raise InferenceError(f"`{program} --version` gave no version. Run it to see why, and repair vLLM.")
    if (int(version[1]), int(version[2])) < QUANTIZED_HEAD_SINCE:
        raise InferenceError(
            f"{target} has a quantized lm_head, which DFlash2 is not known to take in vLLM {version[0]}. "
            f"Upgrade to vLLM {VLLM_VERSION}, choose a build whose lm_head is not quantized, or use --drafter none."
        )
