"""Runs in vLLM's environment: does what `vllm serve` does with each command line, short of loading weights.

Each line of standard input is a JSON list of arguments, and gets one line of JSON. The first line lists every flag.
"""

# ruff: noqa: E402 - the stand-ins must be in place before vLLM's other modules load

import json
import os
import sys
import traceback
from unittest.mock import MagicMock

answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # vLLM logs to standard output

import torch
import vllm.platforms
from vllm.platforms.interface import UnspecifiedPlatform


class AnyAccelerator(UnspecifiedPlatform):
    """vLLM's CUDA platform needs a driver, and its CPU platform would rewrite the settings under test."""

    device_type = "cpu"
    supported_dtypes = [torch.bfloat16, torch.float16, torch.float32]
    device_count = staticmethod(lambda: 8)
    get_device_total_memory = staticmethod(lambda device_id=0: 141 << 30)
    get_device_name = staticmethod(lambda device_id=0: "H200")
    support_hybrid_kv_cache = support_static_graph_mode = staticmethod(lambda: True)


vllm.platforms.current_platform = AnyAccelerator()

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.common.cli_args import validate_api_server_args
from vllm.model_executor.models import registry
from vllm.reasoning import ReasoningParserManager
from vllm.sampling_params import SamplingParams
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.spec_decode.dynamic.utils import build_dynamic_sd_schedule_lookup

# Qwen's model class imports image code that these checks never run, and torchvision would bring gigabytes of CUDA.
for name in ("", ".transforms", ".transforms.v2", ".transforms.v2.functional", ".transforms.functional"):
    sys.modules[f"torchvision{name}"] = MagicMock()
registry._run_in_subprocess = lambda inspect: inspect()


def refuse(message):
    raise ValueError(message)


def understand(words):
    arguments = parser.parse_args(words)
    command.validate(arguments)
    arguments.model = arguments.model_tag
    config = AsyncEngineArgs.from_cli_args(arguments).create_engine_config()
    validate_api_server_args(arguments)
    if arguments.reasoning_parser:
        ReasoningParserManager.get_reasoning_parser(arguments.reasoning_parser)
    if arguments.tool_call_parser:
        ToolParserManager.get_tool_parser(arguments.tool_call_parser)
    if config.model_config.runner_type == "pooling":
        return pooling_in(config)
    return {
        "name": config.model_config.served_model_name,
        "context_length": config.model_config.max_model_len,
        "sampling_defaults": config.model_config.get_diff_sampling_param(),
        "gpus": config.parallel_config.world_size_across_dp,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "prefix_caching": config.cache_config.enable_prefix_caching,
        "speculation_figures": config.observability_config.per_request_spec_decode_metrics,
        "speculation": config.speculative_config and speculation_in(config),
        "media": media_in(config.model_config),
    }


def pooling_in(config):
    model = config.model_config
    return {
        "context_length": model.max_model_len,
        "converted_to": model.convert_type,
        "dimensions": model.embedding_size,
        "is_matryoshka": model.is_matryoshka,
        "prefix_caching": config.cache_config.enable_prefix_caching,
    }


def media_in(model):
    if not (media := model.multimodal_config):
        return None
    limits = {modality: media.get_limit_per_prompt(modality) for modality in ("image", "video")}
    return limits | {"domains": model.allowed_media_domains, **(media.mm_processor_kwargs or {})}


def speculation_in(config):
    speculation = config.speculative_config
    # Pools publish both, and vLLM 0.32 refused them beside a drafter.
    SamplingParams(min_p=0.1, logit_bias={1: 1.0}).verify(config.model_config, speculation, None, None)
    ranges, most = speculation.num_speculative_tokens_per_batch_size, speculation.num_speculative_tokens
    batch = config.scheduler_config.max_num_seqs
    return {
        "method": speculation.method,
        "architectures": speculation.draft_model_config.architectures,
        "acceptance": speculation.rejection_sample_method,
        "adaptive": speculation.enable_adaptive_verification,
        "draft_tokens": build_dynamic_sd_schedule_lookup(ranges, batch, most)[1:] if ranges else [most],
    }


parser, command = FlexibleArgumentParser(), ServeSubcommand()
serve = command.subparser_init(parser.add_subparsers(dest="subparser"))
parser.error = serve.error = refuse
print(json.dumps({flag: each.option_strings for flag, each in serve._option_string_actions.items()}), file=answers)
for line in sys.stdin:
    try:
        answer = understand(json.loads(line))
    except Exception as error:
        traceback.print_exc()
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer), file=answers)
