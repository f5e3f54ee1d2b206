"""What an admin's own vLLM options may not change."""

from draftline_inference.errors import InferenceError
from draftline_inference.vllm.options import Options

EXACT_ACCEPTANCE = ("standard", "block")

_UNPUBLISHED = "vLLM would apply defaults that callers cannot see. State them under [sampling] in a preset."
_PLAIN_HTTP = "A worker serves plain HTTP on its port. Leave it out."
RESERVED = {
    "model": "Name the target in a preset, or with Draftline's own --model.",
    "served-model-name": "Use Draftline's own --name.",
    "host": "Use Draftline's own --host.",
    "port": "Use Draftline's own --port.",
    "api-key": "Anyone on the machine can read a command line. Set DRAFTLINE_WORKER_API_KEY.",
    "hf-token": "Anyone on the machine can read a command line. Set HF_TOKEN.",
    "generation-config": _UNPUBLISHED,
    "override-generation-config": _UNPUBLISHED,
    "spec-model": "Use Draftline's own --drafter.",
    "spec-method": "Use --speculative-config.method.",
    "spec-tokens": "Use --speculative-config.num_speculative_tokens.",
    "config": "Only the arguments after -- can name such a file.",
    **dict.fromkeys(("uds", "grpc", "headless", "ssl-keyfile", "ssl-certfile"), _PLAIN_HTTP),
}
PARALLEL_SIZES = (
    "tensor-parallel-size",
    "pipeline-parallel-size",
    "prefill-context-parallel-size",
    "data-parallel-size",
)
# The launcher reads these. vLLM would take an abbreviation of one, which the launcher would miss.
WATCHED = (
    *RESERVED,
    *PARALLEL_SIZES,
    *("speculative-config", "hf-overrides", "hf-config-path", "revision", "max-num-seqs", "quantization"),
    *("middleware", "logits-processors", "logprobs-mode"),
)


def check_own(options: Options) -> None:
    for name, value in options.items():
        if name in RESERVED and value is not False:
            raise InferenceError(f"vLLM's --{name} cannot be set here. {RESERVED[name]}")
        if name not in WATCHED and (whole := [each for each in WATCHED if each.startswith(name)]):
            raise InferenceError(f"vLLM's --{name} is an abbreviation. Write it in full, as in --{whole[0]}.")
        if name in ("speculative-config", "hf-overrides") and not isinstance(value, dict):
            raise InferenceError(f"vLLM's --{name} takes one JSON object. Check its quotes.")


def check_raw_logprobs(options: Options) -> None:
    if str(options.get("logprobs-mode")).startswith("processed"):
        raise InferenceError(
            "With --logprobs-mode processed, a seeded request's logprobs would show the plug-in's one token, "
            "and not the model's. Leave it out, or use --no-plugin."
        )


def check_speculation(speculation: Options) -> None:
    acceptance = speculation.get("rejection_sample_method", "standard")
    if acceptance not in EXACT_ACCEPTANCE:
        raise InferenceError(
            f"The rejection_sample_method {acceptance} is not exact: a lossy one changes the model's answers. "
            f"Use {' or '.join(EXACT_ACCEPTANCE)}."
        )
    if speculation.get("method") == "dflash" and not (speculation.get("model") or speculation.get("subfolder")):
        raise InferenceError("The method dflash needs a drafter. Name one in the preset, or with --drafter.")
