"""A checkpoint's config.json, parsed into typed values."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from draftline_inference.core.errors import InferenceError, first_line

TARGET_ARCHITECTURES = ("LlamaForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
DRAFTER_ARCHITECTURE = "DFlash2DraftModel"
FIRST_DRAFTER_ARCHITECTURE = "DFlashDraftModel"  # it has no convolutions and no selector
MASK_EMBEDDING_FILE = "mask_embedding.pt"

# Keys that change what a drafter computes in vLLM and that this engine lacks, each with the value that changes nothing.
_UNSUPPORTED_DRAFTER_KEYS: dict[str, object] = {
    "add_swa_attention_sink_bias": False,
    "attention_bias": False,
    "attention_sink_bias": False,
    "attention_value_scale": 1,
    "has_own_lm_head": False,
    "is_neox_style": True,
    "mlp_bias": False,
    "no_rope_layers": [],
    "partial_rotary_factor": 1,
    "rotary_emb_fraction": 1,
    "rotary_pct": 1,
    "sample_from_anchor": False,
    "use_aux_hidden_state": True,
    "use_fope": False,
}

Size = Annotated[int, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Rope(msgspec.Struct, frozen=True, omit_defaults=True):
    rope_type: str
    rope_theta: float
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


class DecoderConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The sizes that a target and a drafter share, under the names of config.json."""

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size
    head_size: Size = msgspec.field(name="head_dim")
    max_position_embeddings: Size
    rms_norm_eps: float = 1e-6
    rope: Rope = msgspec.field(name="rope_parameters")


class TargetConfig(DecoderConfig, frozen=True, kw_only=True):
    family: str
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False


class DFlashConfig(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    block_size: Annotated[int, msgspec.Meta(ge=2)]
    mask_token_id: int
    target_layer_ids: tuple[int, ...]
    conv_kernel_size: Count  # 0 where there is none, as with `selector_rank`
    conv_group_size: Size
    selector_rank: Count
    selector_top_k: Size
    input_embedding_scale: float = 1.0
    output_multiplier: float = 1.0
    final_logit_softcapping: float | None = None


class DrafterConfig(DecoderConfig, frozen=True, kw_only=True):
    num_target_layers: Size
    dflash: DFlashConfig = msgspec.field(name="dflash_config")
    layer_types: tuple[str, ...] | None = None
    sliding_window: int | None = None
    is_causal: bool | None = None


Config = TypeVar("Config", bound=DecoderConfig)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InferenceError(f"{path} is missing. Name a complete checkpoint, or download it again.") from None
    except (OSError, ValueError) as error:
        raise InferenceError(f"Cannot read {path}: {first_line(error)}. Download or copy it again.") from None
    if not isinstance(content, dict):
        raise InferenceError(f"{path} does not hold a JSON object. Download or copy it again.")
    return content


def read_target_config(folder: Path) -> TargetConfig:
    raw = _read(folder, TARGET_ARCHITECTURES, "model")
    config = _parse(raw | {"family": raw["architectures"][0].removesuffix("ForCausalLM")}, TargetConfig, folder)
    if raw.get("use_sliding_window") and raw.get("sliding_window"):
        raise InferenceError(
            f"{folder} uses sliding-window attention, which is unsupported. Choose another checkpoint."
        )
    return config


def read_drafter_config(folder: Path) -> DrafterConfig:
    raw = _read(folder, (DRAFTER_ARCHITECTURE, FIRST_DRAFTER_ARCHITECTURE), "drafter")
    with _naming_bad_fields(folder):
        config = _parse(raw | {"dflash_config": _dflash_config(raw)} | _attention(raw), DrafterConfig, folder)
        if found := next(_unsupported(raw, config), None):
            raise unsupported_drafter(folder, found)
    return config


def unsupported_drafter(folder: Path, what: str) -> InferenceError:
    return InferenceError(
        f"The drafter in {folder} has {what}, which the torch engine does not support. "
        "Serve it with --engine vllm, or choose another drafter."
    )


def drafter_config_json(config: DrafterConfig) -> str:
    """config.json in the published format, which other engines read as a Qwen3 config."""
    stated = {key: value for key, value in msgspec.to_builtins(config).items() if value is not None}
    architecture = DRAFTER_ARCHITECTURE if config.dflash.selector_rank else FIRST_DRAFTER_ARCHITECTURE
    fixed = {"architectures": [architecture], "model_type": "qwen3", "dtype": "bfloat16", "hidden_act": "silu"}
    if config.sliding_window:
        stated["use_sliding_window"] = True  # without it, a Qwen3 config drops the window
    return json.dumps(fixed | stated, indent=2) + "\n"


def _dflash_config(raw: dict[str, Any]) -> dict[str, Any]:
    # Published checkpoints put some of these keys at the top level.
    dflash: dict[str, Any] = {"block_size": 16} | raw | (raw.get("dflash_config") or {})
    if raw["architectures"] == [FIRST_DRAFTER_ARCHITECTURE]:
        dflash |= {"conv_kernel_size": 0, "conv_group_size": 1, "selector_rank": 0, "selector_top_k": 16}
    if layers := raw.get("eagle_aux_hidden_state_layer_ids"):  # counted from 1, and vLLM prefers them
        dflash["target_layer_ids"] = [layer - 1 for layer in layers]
    return dflash


def _attention(raw: dict[str, Any]) -> dict[str, Any]:
    """Translate the newer keys for a window or for causal attention into the three that every engine reads."""
    dflash, kinds, layers = raw.get("dflash_config") or {}, raw.get("layer_types"), range(raw["num_hidden_layers"])
    is_causal = dflash.get("causal") if raw.get("is_causal") is None else raw["is_causal"]
    if kinds is None and raw.get("use_sliding_window") and raw.get("sliding_window"):
        first = raw.get("max_window_layers", 28)  # Qwen3's default
        kinds = ["sliding_attention" if layer >= first else "full_attention" for layer in layers]
    if dflash.get("use_swa") and "sliding_attention" not in (kinds or ()):
        kinds, is_causal = ["sliding_attention" for _ in layers], is_causal or False
    window = dflash.get("swa_window_size", raw.get("sliding_window"))
    return {"layer_types": kinds, "sliding_window": window, "is_causal": is_causal}


def _unsupported(raw: dict[str, Any], config: DrafterConfig) -> Iterator[str]:
    harmless = _UNSUPPORTED_DRAFTER_KEYS | {
        "draft_vocab_size": config.vocab_size,
        "target_hidden_size": config.hidden_size,
        "rope_dim": config.head_size,
        "rotary_emb_base": config.rope.rope_theta,
    }
    if raw["architectures"] == [FIRST_DRAFTER_ARCHITECTURE]:  # DFlash2's candidates are not scaled by it
        harmless["logit_scale"] = 1
    sections = "dflash_config", "eagle_config", "rope_parameters", "rope_scaling"
    for section in (raw, *(raw.get(name) or {} for name in sections)):
        for key, value in harmless.items():
            if section.get(key) not in (None, value):
                yield f'"{key}": {json.dumps(section[key])} in its config.json'
    if config.hidden_size % config.dflash.conv_group_size:
        yield "a conv_group_size that does not divide its hidden_size"


def _read(folder: Path, architectures: tuple[str, ...], role: str) -> dict[str, Any]:
    raw = read_json(folder / "config.json")
    if raw.get("architectures") not in [[name] for name in architectures]:
        raise InferenceError(
            f"The {role} in {folder} has the unsupported architecture {raw.get('architectures')}. "
            f"Choose a {role} of type {' or '.join(architectures)}."
        )
    return raw


@contextmanager
def _naming_bad_fields(folder: Path) -> Iterator[None]:
    try:
        yield
    except (msgspec.ValidationError, AttributeError, KeyError, TypeError, ZeroDivisionError) as error:
        raise InferenceError(
            f"{folder / 'config.json'} has a missing or bad field ({first_line(error)}). Correct it or copy it again."
        ) from None


def _parse(raw: dict[str, Any], kind: type[Config], folder: Path) -> Config:
    with _naming_bad_fields(folder):
        config = msgspec.convert(raw | _implied(raw), kind)
    unsupported = ["quantization_config"] if raw.get("quantization_config") else []
    if raw.get("hidden_act", "silu") != "silu":
        unsupported.append(f"the activation {raw['hidden_act']}")
    if config.num_attention_heads % config.num_key_value_heads or config.head_size % 2:
        unsupported.append("heads that do not divide evenly")
    if config.rope.rope_type not in ("default", "llama3"):
        unsupported.append(f"{config.rope.rope_type} RoPE scaling")
    if unsupported:
        raise InferenceError(f"{folder} uses {unsupported[0]}, which is unsupported. Choose another checkpoint.")
    return config


def _implied(raw: dict[str, Any]) -> dict[str, Any]:
    """The values that older configs leave out or spell another way."""
    rope = raw.get("rope_parameters") or raw.get("rope_scaling") or {}
    older = {"rope_type": rope.get("type", "default"), "rope_theta": raw.get("rope_theta", 10_000.0)}
    return {
        "num_key_value_heads": raw.get("num_key_value_heads") or raw["num_attention_heads"],
        "head_dim": raw.get("head_dim") or raw["hidden_size"] // raw["num_attention_heads"],
        "rope_parameters": older | rope,
    }
